// Fibers start with makecontext and switch with _longjmp, since swapcontext makes a system call each time. A fortified
// _longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "cuda/machine.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "base/system.h"

namespace brinco::testing {
namespace {

using cuda::kWarp;

struct Fiber {
  Memory stack{64 << 10, Memory::Pages::kSmall};
  std::jmp_buf entry;
  std::jmp_buf stop;
};

// Shared by all machines.
std::deque<Fiber> fibers;
ucontext_t maker;

}  // namespace

std::byte* Machine::allocate(std::size_t bytes) {
  regions_.emplace_back(bytes, std::byte{0xff});
  used_bytes_ += bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(kFirstAddress + ((regions_.size() - 1) << kRegionBits));
}

void Machine::release(const std::byte* address) {
  std::vector<std::byte>& region = regions_[(reinterpret_cast<std::uintptr_t>(address) - kFirstAddress) >> kRegionBits];
  used_bytes_ -= region.size();
  region = std::vector<std::byte>();
}

void Machine::fault(const char* what) {
  if (!in_fiber_) fail("emulated GPU: ", what);
  // A kernel's frames have no destructors, so its fibers can be abandoned.
  fault_ = what;
  _longjmp(scheduler_, 1);
}

// Every thread starts from this frame, which never returns.
void Machine::serve() {
  if (_setjmp(fibers.back().entry) == 0) setcontext(&maker);
  (*current->kernel_)();
  current->threads_[current->thread_].meeting = Meeting::kEnd;
  current->threads_[current->thread_].line = 0;
  _longjmp(current->scheduler_, 1);
}

void Machine::make_fibers(int count) {
  while (std::ssize(fibers) < count) {
    const Fiber& fiber = fibers.emplace_back();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack.data();
    // Uneven, so that the stacks' tops do not all fall into the same cache sets.
    context.uc_stack.ss_size = fiber.stack.size() - fibers.size() % 64 * 320;
    makecontext(&context, serve, 0);
    swapcontext(&maker, &context);
  }
}

void Machine::run(cuda::Dim3 grid, int threads, void* shared, std::size_t shared_bytes,
                  const std::function<void()>& kernel) {
  if (std::min({grid.x, grid.y, grid.z}) < 1 || std::max(grid.y, grid.z) > kMostGridSide) fault("a grid is invalid");
  if (threads < kWarp || threads % kWarp != 0) fault("a block is not whole warps");
  make_fibers(threads);
  current = this;
  kernel_ = &kernel;
  shared_ = static_cast<std::byte*>(shared);
  shared_bytes_ = shared_bytes;
  const int blocks = grid.x * grid.y * grid.z;
  std::vector<int> numbers(blocks);
  for (int turn = 0; turn < blocks; ++turn) numbers[turn] = in_turn(turn, blocks);
  for (const int number : numbers) {
    block_ = {number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y};
    threads_.assign(threads, {});
    copies_.resize(std::max(copies_.size(), threads_.size()));
    order_ = mix(order_, 0);
    run_block();
  }
}

// Visits forwards or backwards, from a varying start.
int Machine::in_turn(int turn, int count) const {
  return (static_cast<int>(order_ >> 40) + (order_ % 2 == 0 ? turn : count - turn)) % count;
}

void Machine::run_block() {
  block_began_ = clock_ + 1;
  do {
    block_met_ = ++clock_;
    for (int turn = 0; turn < threads() / kWarp; ++turn) run_warp(in_turn(turn, threads() / kWarp));
    require_together(0, threads(), "a block's threads diverge at a barrier");
  } while (threads_[0].meeting != Meeting::kEnd);
  for (int thread = 0; thread < threads(); ++thread) {
    if (!copies_[thread].empty()) fault("a block ends with a copy under way");
  }
}

// Runs until it has to wait for the others.
void Machine::run_warp(int warp) {
  Thread* lanes = &threads_[warp * kWarp];
  while (true) {
    for (int turn = 0; turn < kWarp; ++turn) resume(warp * kWarp + in_turn(turn, kWarp));
    require_together(warp * kWarp, kWarp, "a warp's lanes diverge at a barrier or a shuffle");
    const Meeting meeting = lanes[0].meeting;
    if (meeting == Meeting::kEnd || meeting == Meeting::kBlock) return;
    if (meeting == Meeting::kWarp) warp_met_[warp] = ++clock_;
    const int largest = std::ranges::max_element(lanes, lanes + kWarp, {}, &Thread::value)->value;
    for (int lane = 0; lane < kWarp; ++lane) {
      lanes[lane].result = meeting == Meeting::kMax ? largest : lanes[lanes[lane].from_lane].value;
    }
  }
}

void Machine::resume(int thread) {
  thread_ = thread;
  in_fiber_ = true;
  if (_setjmp(scheduler_) == 0) {
    Fiber& fiber = fibers[thread_];
    _longjmp(std::exchange(threads_[thread_].started, true) ? fiber.stop : fiber.entry, 1);
  }
  in_fiber_ = false;
  if (fault_ != nullptr) {
    fail("emulated GPU: ", fault_, ", in thread ", thread_, " of block ", block_.x, ",", block_.y, ",", block_.z);
  }
}

int Machine::meet(Meeting meeting, int line, int value, int from_lane) {
  if (from_lane < 0 || from_lane >= kWarp) fault("a shuffle names no lane");
  Thread& own = threads_[thread_];
  own.meeting = meeting;
  own.line = line;
  own.value = value;
  own.from_lane = from_lane;
  if (_setjmp(fibers[thread_].stop) == 0) _longjmp(scheduler_, 1);
  return current->threads_[current->thread_].result;
}

void Machine::require_together(int first, int count, const char* what) {
  for (int i = first + 1; i < first + count; ++i) {
    if (threads_[i].meeting != threads_[first].meeting || threads_[i].line != threads_[first].line) fault(what);
  }
}

Machine::Cell* Machine::cells_of(const std::byte* array, int array_bytes, int index, int bytes) {
  const auto offset = static_cast<std::size_t>(array - shared_);
  if (index < 0 || (index + 1) * bytes > array_bytes || offset >= shared_bytes_) {
    fault("a shared access is out of bounds");
  }
  return &cells_[(offset + index * bytes) / 4];
}

bool Machine::comes_before(const Access& access) const {
  if (access.time < block_met_ || access.thread == thread_) return true;
  return access.thread / kWarp == thread_ / kWarp && access.time < warp_met_[thread_ / kWarp];
}

const std::byte* Machine::read_shared(const std::byte* array, int array_bytes, int index, int bytes) {
  Cell* cells = cells_of(array, array_bytes, index, bytes);
  for (int i = 0; 4 * i < bytes; ++i) {
    if (cells[i].write.time == kNever) fault("a copy is read before it has been waited for");
    if (cells[i].write.time < block_began_ || !comes_before(cells[i].write)) {
      fault("shared memory is read with no write and barrier before it");
    }
    cells[i].read = {clock_, thread_};
  }
  return array + index * bytes;
}

std::byte* Machine::write_shared(std::byte* array, int array_bytes, int index, int bytes) {
  Cell* cells = cells_of(array, array_bytes, index, bytes);
  for (int i = 0; 4 * i < bytes; ++i) {
    // Threads may each write their own part of a cell.
    if (cells[i].write.time == kNever || !comes_before(cells[i].read) ||
        (bytes >= 4 && !comes_before(cells[i].write))) {
      fault("shared memory is overwritten with no barrier before it");
    }
    cells[i].write = {clock_, thread_};
  }
  return array + index * bytes;
}

void Machine::start_copy(std::byte* array, int array_bytes, int index, const cuda::Word* from) {
  Copy copy{write_shared(array, array_bytes, index, sizeof *from), {}, threads_[thread_].groups};
  std::memcpy(&copy.word, resolve(from, sizeof *from, sizeof *from), sizeof *from);
  for (int i = 0; i < 4; ++i) cells_[(copy.to - shared_) / 4 + i].write.time = kNever;
  copies_[thread_].push_back(copy);
}

void Machine::await_copies(int later) {
  std::vector<Copy>& copies = copies_[thread_];
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < threads_[thread_].groups - later; ++copy) {
    std::memcpy(copy->to, &copy->word, sizeof copy->word);
    for (int i = 0; i < 4; ++i) cells_[(copy->to - shared_) / 4 + i].write.time = clock_;
  }
  copies.erase(copies.begin(), copy);
}

void Machine::require_fences() {
  for (const Thread& thread : threads_) {
    if (thread.fenced >= block_met_) fault("a block arrives before its stores are fenced");
  }
}

}  // namespace brinco::testing
