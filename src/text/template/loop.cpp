#include "text/template/loop.h"

#include "base/fail.h"
#include "text/template/builtins.h"

namespace brinco::jinja {

Loop::Loop(const Value& sequence, std::function<bool(const Value&)> accept)
    : source_(sequence.iterate()), accept_(std::move(accept)) {
  memory.add(source_.items().size() * sizeof(Value));
}

bool Loop::has_at_least(std::size_t count) {
  while (accepted_.size() < count && tested_ < source_.items().size()) {
    spend(1);
    const Value& candidate = source_.items()[tested_++];
    if (!accept_ || accept_(candidate)) accepted_.push_back(candidate);
  }
  return accepted_.size() >= count;
}

bool Loop::advance() { return has_at_least(++visited_); }

Value Loop::attribute(std::string_view name) {
  if (name == "index") return Value::integer(visited_);
  if (name == "index0") return Value::integer(visited_ - 1);
  if (name == "first") return Value::boolean(visited_ == 1);
  if (name == "last") return Value::boolean(!has_at_least(visited_ + 1));
  if (name == "previtem") return visited_ > 1 ? accepted_[visited_ - 2] : Value::undefined("there is no previous item");
  if (name == "nextitem")
    return has_at_least(visited_ + 1) ? accepted_[visited_] : Value::undefined("there is no next item");
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth");
  if (name == "length" || name == "revindex" || name == "revindex0") {
    has_at_least(source_.items().size());
    if (name == "length") return Value::integer(accepted_.size());
    const std::size_t items_after = accepted_.size() - visited_;
    return Value::integer(name == "revindex" ? items_after + 1 : items_after);
  }
  if (name == "cycle") {
    return make_function("cycle", [index = visited_ - 1](Arguments& arguments) {
      Items choices = {arguments.take()};
      while (arguments.has()) choices.push_back(arguments.take());
      return choices[index % choices.size()];
    });
  }
  if (name == "changed") fail("loop.changed is not supported");
  return Value::undefined("a loop has no such attribute");
}

}  // namespace brinco::jinja
