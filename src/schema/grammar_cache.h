// Compiles a schema once for all concurrent replies that use it, such as the `n` choices of one request.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "schema/grammar.h"

namespace brinco::schema {

// Thread-safe. It holds only weak references. Tenants do not share grammars, because a fast compile would reveal that
// another tenant uses the same schema.
class GrammarCache {
 public:
  // Throws as compile() does.
  std::shared_ptr<const Grammar> get(const ReplyRules& reply, std::uint64_t tenant = 0) {
    const Key key(tenant, reply);
    std::unique_lock lock(mutex_);
    std::erase_if(grammars_, [](const auto& entry) { return entry.second.expired(); });
    if (const auto known = grammars_.find(key); known != grammars_.end()) {
      if (auto grammar = known->second.lock()) return grammar;
    }
    lock.unlock();  // so that a slow compile does not block other threads
    auto grammar = compile_in_turn(reply);
    lock.lock();
    grammars_[key] = grammar;
    return grammar;
  }

 private:
  using Key = std::pair<std::uint64_t, ReplyRules>;

  // A hard schema takes megabytes and tens of milliseconds, so a burst of them must not all compile at once.
  static constexpr int kMaxCompiles = 2;

  std::shared_ptr<const Grammar> compile_in_turn(const ReplyRules& reply) {
    std::unique_lock lock(mutex_);
    const std::uint64_t turn = arrived_++;
    compile_ended_.wait(lock, [&] { return turn < ended_ + kMaxCompiles; });
    lock.unlock();
    const auto end_turn = [&] {
      lock.lock();
      ++ended_;
      compile_ended_.notify_all();
    };
    std::shared_ptr<const Grammar> grammar;
    try {
      grammar = std::make_shared<const Grammar>(compile(reply));
    } catch (...) {
      end_turn();
      throw;
    }
    end_turn();
    return grammar;
  }

  std::mutex mutex_;
  std::condition_variable compile_ended_;
  std::uint64_t arrived_ = 0;  // compiles that have begun or are waiting
  std::uint64_t ended_ = 0;
  std::map<Key, std::weak_ptr<const Grammar>> grammars_;
};

}  // namespace brinco::schema
