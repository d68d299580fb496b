// Jinja's tests, as in `value is name`.
#include <map>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"

namespace brinco::jinja {
namespace {

using Test = std::function<bool(const Value&, Arguments&)>;

template <Kind... kKinds>
bool is_kind(const Value& value, Arguments&) {
  return (value.is(kKinds) || ...);
}

Test comparison(std::string_view op) {
  return [op](const Value& value, Arguments& arguments) { return apply_comparison(op, value, arguments.take()); };
}

bool has_remainder(const Value& value, const Value& divisor, int remainder) {
  return equal(apply_operator("%", value, divisor), Value::integer(remainder));
}

bool is_same(const Value& value, const Value& other) {
  if (!other.is(Kind::kNone) && !other.is(Kind::kBool)) fail("'sameas' is supported only with none, true and false");
  return value.kind() == other.kind() && equal(value, other);
}

// An undefined value has a length and can be iterated, so Jinja counts it as a sequence.
bool is_sequence(const Value& value, Arguments&) {
  return value.is(Kind::kUndefined) || value.is_text() || value.is_indexed() || value.is(Kind::kDict);
}

bool is_iterable(const Value& value, Arguments& arguments) {
  return is_sequence(value, arguments) || value.has_items() || value.is(Kind::kLoop);
}

const Test& find_test(std::string_view name) {
  static const std::map<std::string_view, Test> kTests = {
      {"defined", [](const Value& value, Arguments&) { return !value.is(Kind::kUndefined); }},
      {"undefined", is_kind<Kind::kUndefined>},
      {"none", is_kind<Kind::kNone>},
      {"boolean", is_kind<Kind::kBool>},
      {"true", [](const Value& value, Arguments&) { return is_same(value, Value::boolean(true)); }},
      {"false", [](const Value& value, Arguments&) { return is_same(value, Value::boolean(false)); }},
      {"integer", is_kind<Kind::kInt>},
      {"float", is_kind<Kind::kFloat>},
      {"number", is_kind<Kind::kBool, Kind::kInt, Kind::kFloat>},
      {"string", is_kind<Kind::kString, Kind::kMarkup>},
      {"mapping", is_kind<Kind::kDict>},
      {"callable", is_kind<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
      {"sequence", is_sequence},
      {"iterable", is_iterable},
      {"even", [](const Value& value, Arguments&) { return has_remainder(value, Value::integer(2), 0); }},
      {"odd", [](const Value& value, Arguments&) { return has_remainder(value, Value::integer(2), 1); }},
      {"divisibleby",
       [](const Value& value, Arguments& arguments) { return has_remainder(value, arguments.take("num"), 0); }},
      {"sameas", [](const Value& value, Arguments& arguments) { return is_same(value, arguments.take("other")); }},
      {"in", comparison("in")},
      {"==", comparison("==")},
      {"eq", comparison("==")},
      {"equalto", comparison("==")},
      {"!=", comparison("!=")},
      {"ne", comparison("!=")},
      {"<", comparison("<")},
      {"lt", comparison("<")},
      {"lessthan", comparison("<")},
      {"<=", comparison("<=")},
      {"le", comparison("<=")},
      {">", comparison(">")},
      {"gt", comparison(">")},
      {"greaterthan", comparison(">")},
      {">=", comparison(">=")},
      {"ge", comparison(">=")},
  };
  const auto found = kTests.find(name);
  if (found == kTests.end()) fail("the test '", name, "' is not supported");
  return found->second;
}

}  // namespace

void require_test(std::string_view name) { find_test(name); }

bool apply_test(std::string_view name, const Value& value, Arguments&& arguments) {
  spend(1 + arguments.positional.size() + arguments.named.size());
  const bool result = find_test(name)(value, arguments);
  arguments.finish(name);
  return result;
}

}  // namespace brinco::jinja
