#pragma once

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

namespace brinco::service {

// A pool of threads that start tasks in the order posted. It adds a thread whenever all are busy, up to `most`, so a
// slow task does not make a quick one wait. The threads' stacks are large enough for any chat template.
class Workers {
 public:
  explicit Workers(int most);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  // Runs the tasks that are left.
  ~Workers();

  // The task must not throw.
  void post(std::function<void()> task);

 private:
  int add_thread();  // Returns an error number.
  void work();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::size_t most_;
  std::size_t running_tasks_ = 0;
  bool stopping_ = false;
  std::vector<pthread_t> threads_;
};

}  // namespace brinco::service
