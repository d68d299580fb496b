#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace brinco {

// Runs numbered tasks on the calling thread and its helpers.
//
// Each thread starts on a run of consecutive tasks, which keeps its reads sequential, and then takes from the far end
// of the others' runs. A job ends when its tasks do, not when every thread has shown up, so a slow or descheduled
// thread delays it by at most the task in hand.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(runs_.size()); }

  // Calls work(task, thread) for each task and waits for all. `work` must not throw. One caller at a time.
  template <typename Work>
  void run(int tasks, const Work& work) {
    if (tasks == 1 || threads() == 1) {
      for (int task = 0; task < tasks; ++task) work(task, 0);
    } else if (tasks > 0) {
      share(tasks, &work,
            [](const void* context, int task, int thread) { (*static_cast<const Work*>(context))(task, thread); });
    }
  }

 private:
  using Call = void (*)(const void* context, int task, int thread);

  // The first task in the low half, and one past the last in the high half.
  struct alignas(128) Run {
    std::atomic<std::uint64_t> range{0};
  };

  void share(int tasks, const void* context, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Run> runs_;
  std::vector<std::thread> helpers_;
  // Read only by a thread that has claimed a task, which keeps the job from ending.
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::atomic<std::uint32_t> job_{0};
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int> unfinished_{0};
};

}  // namespace brinco
