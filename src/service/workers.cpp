#include "service/workers.h"

#include <system_error>
#include <utility>

#include "base/fail.h"

namespace brinco::service {
namespace {

// The usual size on Linux. It is set through pthreads, since std::thread takes whatever the C library and ulimit give.
constexpr std::size_t kStackBytes = std::size_t{8} << 20;

}  // namespace

Workers::Workers(int most) : most_(most) {
  threads_.reserve(most_);
  if (const int error = add_thread()) fail("cannot start a thread: ", std::generic_category().message(error));
}

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
}

int Workers::add_thread() {
  const auto run = [](void* workers) -> void* {
    static_cast<Workers*>(workers)->work();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_t thread{};
  int error = pthread_attr_setstacksize(&attributes, kStackBytes);
  if (error == 0) error = pthread_create(&thread, &attributes, run, this);
  if (error == 0) threads_.push_back(thread);
  pthread_attr_destroy(&attributes);
  return error;
}

void Workers::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    // If the system refuses another thread, the task waits for one that exists.
    const bool all_busy = running_tasks_ + tasks_.size() > threads_.size();
    if (all_busy && threads_.size() < most_ && !stopping_) add_thread();
  }
  posted_.notify_one();
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_tasks_;
    lock.unlock();
    task();
    task = nullptr;  // What it captured may be slow to destroy, or post another task.
    lock.lock();
    --running_tasks_;
  }
}

}  // namespace brinco::service
