#include "backend/cpu/thread_pool.h"

#include <chrono>
#include <system_error>

#include "base/fail.h"

namespace brinco {
namespace {

// Threads spin through the sampling and drafting between passes, since waking one takes tens of microseconds.
constexpr auto kSpinTime = std::chrono::milliseconds(2);

// Yields now and then, in case the awaited thread needs this core. Returns whether it yielded.
bool pause(int& spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (++spins < 1024) return false;
  spins = 0;
  std::this_thread::yield();
  return true;
}

constexpr std::uint64_t kOneFromEnd = std::uint64_t{1} << 32;

// Returns -1 when the run is empty.
int claim(std::atomic<std::uint64_t>& run, bool front) {
  std::uint64_t range = run.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<int>(range % kOneFromEnd);
    const auto end = static_cast<int>(range / kOneFromEnd);
    if (first == end) return -1;
    if (run.compare_exchange_weak(range, front ? range + 1 : range - kOneFromEnd, std::memory_order_acquire,
                                  std::memory_order_relaxed)) {
      return front ? first : end - 1;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start ", threads, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++job_;
  job_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::share(int tasks, const void* context, Call call) {
  context_ = context;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto start = [&](std::uint64_t thread) { return (thread * tasks + threads() - 1) / threads(); };
  for (int thread = 0; thread < threads(); ++thread) {
    runs_[thread].range.store(start(thread) + start(thread + 1) * kOneFromEnd, std::memory_order_release);
  }
  ++job_;
  if (sleepers_ > 0) job_.notify_all();
  drain(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0;) pause(spins);
}

void ThreadPool::drain(int thread) {
  int finished = 0;
  for (int turn = 0; turn < threads(); ++turn) {
    auto& run = runs_[(thread + turn) % threads()].range;
    for (int task = 0; (task = claim(run, turn == 0)) >= 0; ++finished) call_(context_, task, thread);
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  std::uint32_t seen = 0;
  while (!stopping_) {
    std::chrono::steady_clock::time_point deadline;
    for (int spins = 0; job_.load(std::memory_order_acquire) == seen;) {
      if (!pause(spins)) continue;
      const auto now = std::chrono::steady_clock::now();
      if (deadline == decltype(deadline){}) deadline = now + kSpinTime;
      if (now < deadline) continue;
      ++sleepers_;
      job_.wait(seen);
      --sleepers_;
    }
    seen = job_.load(std::memory_order_acquire);
    drain(thread);
  }
}

}  // namespace brinco
