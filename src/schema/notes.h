// Collects what a user should know about a schema that was accepted.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/fail.h"

namespace brinco::schema {

class Notes {
 public:
  // `path` is a JSON pointer into the schema. Only the first place with each message is kept.
  void add(const std::string& path, const std::string& message) {
    if (messages_.size() > kMaxShown || std::ranges::count(messages_, message) > 0) return;
    messages_.push_back(message);
    line_ += line_.empty() ? "json_schema: " : "; ";
    line_ += messages_.size() > kMaxShown ? "and more" : cat(path, ": ", message);
  }

  // All the notes on one line, or an empty string.
  const std::string& line() const { return line_; }

 private:
  static constexpr std::size_t kMaxShown = 4;

  std::vector<std::string> messages_;
  std::string line_;
};

}  // namespace brinco::schema
