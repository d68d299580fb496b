// Memory and facts about the machine, from the operating system. The core makes system calls only here and in file.h.
#pragma once

#include <cstddef>
#include <string>

namespace brinco {

// Zeroed, page-aligned virtual memory. A page takes physical memory only once it is touched.
class Memory {
 public:
  enum class Pages { kSmall, kHuge };  // huge pages are faster to read, but become resident 2 MiB at a time

  Memory() = default;
  Memory(std::size_t bytes, Pages pages);
  Memory(Memory&& other) noexcept;
  Memory& operator=(Memory&& other) noexcept;
  ~Memory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  void* mapping_ = nullptr;
  std::size_t mapped_ = 0;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Physical cores that this process may use, under its affinity mask and its cgroup's quota.
int usable_cores();

// Bytes that this process can still allocate without swapping or exceeding its cgroup's limit.
std::size_t available_memory();

std::size_t peak_resident_memory();

std::string processor_name();

// Whether an Arm processor has the int8 dot product instructions.
bool has_arm_dot_product();

// The value of an environment variable, or an empty string if it is not set.
std::string environment(const char* name);

}  // namespace brinco
