// Compiling a schema once for all the replies that follow it at the same time, such as a call's `n` choices.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "schema/grammar.h"

namespace brinco::schema {

// Thread-safe. It keeps no grammar alive. Tenants share none, or the time of a call would show what others ask for.
class GrammarCache {
 public:
  // Throws as compile() does.
  std::shared_ptr<const Grammar> get(const std::string& schema, std::uint64_t tenant = 0) {
    const Key key(tenant, schema);
    std::unique_lock lock(mutex_);
    std::erase_if(grammars_, [](const auto& entry) { return entry.second.expired(); });
    if (const auto known = grammars_.find(key); known != grammars_.end()) {
      if (auto grammar = known->second.lock()) return grammar;
    }
    lock.unlock();  // so that a slow schema holds up no other
    auto grammar = std::make_shared<const Grammar>(compile(schema));
    lock.lock();
    grammars_[key] = grammar;
    return grammar;
  }

 private:
  using Key = std::pair<std::uint64_t, std::string>;

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Grammar>> grammars_;
};

}  // namespace brinco::schema
