#include "service/workers.h"

#include <system_error>
#include <utility>

#include "base/fail.h"

namespace brinco::service {
namespace {

// The usual size on Linux. It is set through pthreads, since std::thread takes whatever the C library and ulimit give.
constexpr std::size_t kStackBytes = std::size_t{8} << 20;

}  // namespace

Workers::Workers(int count) {
  threads_.reserve(count);
  const auto run = [](void* workers) -> void* {
    static_cast<Workers*>(workers)->work();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int error = pthread_attr_setstacksize(&attributes, kStackBytes);
  while (error == 0 && std::ssize(threads_) < count) {
    pthread_t thread{};
    error = pthread_create(&thread, &attributes, run, this);
    if (error == 0) threads_.push_back(thread);
  }
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  stop();
  fail("cannot start a thread: ", std::generic_category().message(error));
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
}

void Workers::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  posted_.notify_one();
}

void Workers::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace brinco::service
