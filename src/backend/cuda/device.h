#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backend/cuda/operations.h"

namespace brinco::cuda {

// One GPU with one queue. Copies and launches return at once and run in order, and a failure may be thrown by any later
// call. Only one thread may use it at a time.
class Device {
 public:
  enum class Place { kDevice, kPinned };  // pinned memory is the host's, and the only kind that copies may use

  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual std::size_t total_bytes() const = 0;
  virtual std::size_t free_bytes() const = 0;

  // Bytes a second, from the memory's clock and width. 0 if unknown.
  virtual double peak_bandwidth() const = 0;

  // Aligned to 256 bytes and not cleared. Null if there is no room.
  virtual std::byte* allocate(std::size_t bytes, Place place) = 0;

  // Waits for the queue first.
  virtual void release(std::byte* memory, Place place) noexcept = 0;

  virtual void clear(std::byte* memory, std::size_t bytes) = 0;
  virtual void upload(std::byte* to, const std::byte* pinned, std::size_t bytes) = 0;
  virtual void download(std::byte* pinned, const std::byte* from, std::size_t bytes) = 0;
  virtual void launch(const Operation& operation) = 0;
  virtual void finish() = 0;
};

// The first GPU that CUDA_VISIBLE_DEVICES allows. Throws if there is none, or if the build lacks CUDA.
std::unique_ptr<Device> open_gpu();

}  // namespace brinco::cuda
