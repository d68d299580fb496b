// A Device that runs the real kernels, with the real grids, on a Machine. It does nothing until it is waited for, so a
// backend that reuses pinned memory or reads a result too early gets wrong values. A program that links this file
// gets it in place of a GPU.
#include <cstring>
#include <exception>
#include <map>
#include <utility>

#include "backend/cuda/device.h"
#include "backend/cuda/launch.h"
#include "base/fail.h"
#include "base/system.h"
#include "cuda/host_simt.h"

namespace brinco::testing {
namespace {

class EmulatedDevice final : public cuda::Device {
 public:
  explicit EmulatedDevice(std::size_t bytes) : total_bytes_(bytes) {}

  std::string name() const override { return "emulation"; }
  std::size_t total_bytes() const override { return total_bytes_; }
  std::size_t free_bytes() const override { return total_bytes() - machine_.used_bytes(); }
  double peak_bandwidth() const override { return 0; }

  std::byte* allocate(std::size_t bytes, Place place) override {
    if (place == Place::kDevice) return bytes <= free_bytes() ? machine_.allocate(bytes) : nullptr;
    std::vector<std::byte> memory(bytes, std::byte{0xff});
    std::byte* address = memory.data();
    pinned_.emplace(address, std::move(memory));
    return address;
  }

  void release(std::byte* memory, Place place) noexcept override {
    drain();
    if (place == Place::kDevice) return machine_.release(memory);
    pinned_.erase(memory);
  }

  void clear(std::byte* memory, std::size_t bytes) override {
    queue_.emplace_back([=, this] { std::memset(machine_.resolve(memory, bytes, 1), 0, bytes); });
  }

  void upload(std::byte* to, const std::byte* pinned, std::size_t bytes) override {
    require_pinned(pinned, bytes);
    queue_.emplace_back([=, this] { std::memcpy(machine_.resolve(to, bytes, 1), pinned, bytes); });
  }

  void download(std::byte* pinned, const std::byte* from, std::size_t bytes) override {
    require_pinned(pinned, bytes);
    queue_.emplace_back([=, this] { std::memcpy(pinned, machine_.resolve(from, bytes, 1), bytes); });
  }

  void launch(const cuda::Operation& operation) override {
    queue_.emplace_back([operation, this] { std::visit(cuda::Launcher<Machine>(machine_), operation); });
  }

  void finish() override {
    drain();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // As on a GPU, nothing runs after a fault.
  void drain() noexcept {
    try {
      if (!error_) {
        for (const auto& work : queue_) work();
      }
    } catch (...) {
      error_ = std::current_exception();
    }
    queue_.clear();
  }

  void require_pinned(const std::byte* address, std::size_t bytes) const {
    const auto found = pinned_.lower_bound(address);
    if (found == pinned_.end() || address + bytes > found->first + found->second.size()) {
      fail("emulated GPU: a copy's host side is not pinned");
    }
  }

  std::size_t total_bytes_;
  Machine machine_;
  std::map<const std::byte*, std::vector<std::byte>, std::greater<>> pinned_;
  std::vector<std::function<void()>> queue_;
  std::exception_ptr error_;
};

}  // namespace
}  // namespace brinco::testing

// By default it has so little memory that work must be cut to fit.
std::unique_ptr<brinco::cuda::Device> brinco::cuda::open_gpu() {
  const std::string megabytes = environment("BRINCO_EMULATED_MB");
  return std::make_unique<testing::EmulatedDevice>((megabytes.empty() ? 32 : std::stoull(megabytes)) * 1000000);
}
