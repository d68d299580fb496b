#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "text/template/value.h"

namespace brinco::jinja {

// The `loop` variable. Like Jinja, it tests the loop's condition on an item only when that item is needed, which a
// template can observe through a namespace.
class Loop : public Object {
 public:
  // `accept` may be empty.
  Loop(const Value& sequence, std::function<bool(const Value&)> accept);

  // Moves to the next item, or returns false at the end.
  bool advance();
  const Value& item() const { return accepted_[visited_ - 1]; }

  Value attribute(std::string_view name) override;

 private:
  // Whether the loop has at least `count` items.
  bool has_at_least(std::size_t count);

  Value source_;
  std::function<bool(const Value&)> accept_;
  Items accepted_;
  std::size_t tested_ = 0;
  std::size_t visited_ = 0;
};

}  // namespace brinco::jinja
