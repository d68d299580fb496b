// A GPU's threads and memory on one host thread, stricter than the real thing.
//
// Each thread of a block is a fiber that runs until it reaches a barrier, a shuffle or its end. Blocks, warps and lanes
// take turns in an order that keeps changing. Device addresses are made up, so the host faults if it touches one.
#pragma once

#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "backend/cuda/units.h"

namespace brinco::testing {

class Machine {
 public:
  // CUDA's limits.
  static constexpr int kMostThreads = 1024;
  static constexpr int kMostGridSide = 65535;
  static constexpr std::size_t kMostSharedBytes = 48 << 10;
  static constexpr std::size_t kMostArgumentBytes = 4096;

  // The points at which a thread waits for others.
  enum class Meeting { kEnd, kBlock, kWarp, kShuffle, kMax };

  // The machine whose launch is running.
  static inline Machine* current = nullptr;

  // Filled with NaN.
  std::byte* allocate(std::size_t bytes);
  void release(const std::byte* address);
  std::size_t used_bytes() const { return used_bytes_; }

  // Where `bytes` at a device address really are.
  std::byte* resolve(const void* address, std::size_t bytes, std::size_t alignment) {
    const auto number = reinterpret_cast<std::uintptr_t>(address);
    const std::size_t region = (number - kFirstAddress) >> kRegionBits;
    const std::size_t offset = number % (std::size_t{1} << kRegionBits);
    if (region >= regions_.size() || offset + bytes > regions_[region].size()) fault("an access is out of bounds");
    if (offset % alignment != 0) fault("an access is misaligned");
    return regions_[region].data() + offset;
  }

  // Runs every block, and throws the first fault.
  template <typename Kernel, typename Op>
  void start(cuda::Dim3 grid, int threads, const Op& op) {
    static_assert(sizeof(Op) <= kMostArgumentBytes && sizeof(typename Kernel::Shared) <= kMostSharedBytes);
    static_assert(Kernel::kMostThreads <= kMostThreads);
    if (threads > Kernel::kMostThreads) fault("a launch is over its kernel's bounds");
    typename Kernel::Shared shared;
    run(grid, threads, &shared, sizeof shared, [&] { Kernel::run(op, shared); });
  }

  // The rest is for the running thread.

  int thread() const { return thread_; }
  int threads() const { return static_cast<int>(threads_.size()); }
  cuda::Dim3 block() const { return block_; }

  // Ends the launch, or throws if there is none.
  [[noreturn]] void fault(const char* what);

  // Returns what a shuffle or a maximum gives.
  int meet(Meeting meeting, int line, int value = 0, int from_lane = 0);

  // These fault if no barrier lies between two threads' accesses, or if a read finds nothing written.
  const std::byte* read_shared(const std::byte* array, int array_bytes, int index, int bytes);
  std::byte* write_shared(std::byte* array, int array_bytes, int index, int bytes);

  void start_copy(std::byte* array, int array_bytes, int index, const cuda::Word* from);
  void close_copies() { ++threads_[thread_].groups; }
  void await_copies(int later);

  void note_store() { threads_[thread_].fenced = kNever; }
  void fence() { threads_[thread_].fenced = clock_; }

  // Faults unless every store of the block has been followed by a fence, and that by a barrier.
  void require_fences();

 private:
  static constexpr int kRegionBits = 36;
  static constexpr std::uintptr_t kFirstAddress = std::uintptr_t{1} << 54;  // above any that a process has

  using Time = std::int64_t;  // counts barriers
  static constexpr Time kNever = std::numeric_limits<Time>::max();

  struct Copy {
    std::byte* to;
    cuda::Word word;
    int group;
  };

  struct Thread {
    bool started;
    Meeting meeting;
    int line;
    int value;
    int from_lane;
    int result;
    int groups;  // of copies, closed
    Time fenced;
  };

  struct Access {
    Time time = 0;
    int thread = 0;
  };

  // The last accesses to four bytes of shared memory.
  struct Cell {
    Access read;
    Access write;  // at kNever while a copy is on its way
  };

  [[noreturn]] static void serve();
  static void make_fibers(int count);

  void run(cuda::Dim3 grid, int threads, void* shared, std::size_t shared_bytes, const std::function<void()>& kernel);
  void run_block();
  void run_warp(int warp);
  void resume(int thread);
  void require_together(int first, int count, const char* what);
  int in_turn(int turn, int count) const;

  Cell* cells_of(const std::byte* array, int array_bytes, int index, int bytes);
  bool comes_before(const Access& access) const;

  std::vector<std::vector<std::byte>> regions_;
  std::size_t used_bytes_ = 0;

  const std::function<void()>* kernel_ = nullptr;
  std::jmp_buf scheduler_{};
  bool in_fiber_ = false;
  const char* fault_ = nullptr;
  cuda::Dim3 block_;
  int thread_ = 0;
  std::vector<Thread> threads_;
  std::vector<std::vector<Copy>> copies_;  // of each thread, under way
  std::uint64_t order_ = 0;

  std::byte* shared_ = nullptr;
  std::size_t shared_bytes_ = 0;
  std::vector<Cell> cells_ = std::vector<Cell>(kMostSharedBytes / 4);
  Time clock_ = 0;
  Time block_began_ = 0;
  Time block_met_ = 0;
  Time warp_met_[kMostThreads / cuda::kWarp] = {};
};

}  // namespace brinco::testing
