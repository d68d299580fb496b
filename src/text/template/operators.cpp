#include "text/template/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/print.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

Value integer_operator(std::string_view op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    // In Jinja, the result for a negative base depends on whether it is written as a constant.
    if (a < 0 || b < 0) fail("'**' on negative numbers is not supported");
    const std::int64_t rounds = std::min<std::int64_t>(b, 64);  // More would overflow, or change nothing.
    for (std::int64_t done = 0; done < rounds && !overflow; ++done)
      overflow = __builtin_mul_overflow(result, a, &result);
  } else if (a == std::numeric_limits<std::int64_t>::min() && b == -1) {
    overflow = true;
  } else {
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    result = op == "//" ? a / b - round_down : a % b + (round_down ? b : 0);
  }
  if (overflow) fail("integers beyond 64 bits are not supported");
  return Value::integer(result);
}

Value number_operator(std::string_view op, const Value& a, const Value& b) {
  if ((op == "/" || op == "//" || op == "%") && !b.truthy()) fail("division by zero");
  const bool integral = a.is_integral() && b.is_integral();
  if (integral && op != "/") return integer_operator(op, a.as_int(), b.as_int());
  const double x = a.as_float();
  const double y = b.as_float();
  if (integral && std::max(std::abs(x), std::abs(y)) >= 0x1p53) fail("'/' on integers beyond 53 bits is not supported");
  if (op == "+") return Value::real(x + y);
  if (op == "-") return Value::real(x - y);
  if (op == "*") return Value::real(x * y);
  if (op == "/") return Value::real(x / y);
  fail("'", op, "' on floats is not supported");
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

Value concatenate(std::string_view a, std::string_view b, Kind kind = Kind::kString) {
  check_string_size(a.size() + b.size());
  std::string text;
  text.reserve(a.size() + b.size());
  text.append(a).append(b);
  return Value::string(std::move(text), kind);
}

Value add_text(const Value& a, const Value& b) {
  if (a.kind() == b.kind()) return concatenate(a.text(), b.text(), a.kind());
  if (a.is(Kind::kMarkup)) return concatenate(a.text(), escape_html(b.text()), Kind::kMarkup);
  return concatenate(escape_html(a.text()), b.text(), Kind::kMarkup);
}

Value repeat(const Value& value, std::int64_t count) {
  // Any count above the clamp is over the limits, and the clamp keeps the products from overflowing.
  const std::size_t times = value.truthy() ? std::clamp<std::int64_t>(count, 0, kMaxStringBytes + 1) : 0;
  if (value.is_text()) {
    check_string_size(value.text().size() * times);
    spend_on_scan(times);
    std::string text;
    text.reserve(value.text().size() * times);
    for (std::size_t done = 0; done < times; ++done) text += value.text();
    return Value::string(std::move(text), value.kind());
  }
  check_item_count(value.length() * times);
  Items items;
  for (std::size_t done = 0; done < times; ++done)
    items.insert(items.end(), value.items().begin(), value.items().end());
  return Value::list(std::move(items), value.kind());
}

bool contains(const Value& container, const Value& item) {
  if (container.is_text()) return find_text(container.text(), item.text()) != std::string_view::npos;
  if (container.is(Kind::kDict) || container.is(Kind::kView)) require_hashable(item);
  if (container.is(Kind::kDict)) return find_entry(container.entries(), item);
  const Value all = container.iterate();
  return std::any_of(all.items().begin(), all.items().end(), [&](const Value& each) { return equal(each, item); });
}

Value missing(const Value& value, const Value& key) {
  const bool short_key = key.is_number() || (key.is(Kind::kString) && key.text().size() <= 100);
  return Value::undefined(std::string(value.type_name()) + " has no " + (short_key ? to_repr(key) : "such item"));
}

// The elements of a string or list that Python's slice selects.
template <typename Container>
Container select(const Container& all, const Value& start, const Value& stop, const Value& step) {
  const auto size = static_cast<std::int64_t>(all.size());
  const std::int64_t stride = step.is(Kind::kNone) ? 1 : std::clamp(step.as_int(), -size - 1, size + 1);
  if (stride == 0) fail("a slice step of zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = stride > 0 ? size : size - 1;
  const auto bound = [&](const Value& index, std::int64_t fallback) {
    if (index.is(Kind::kNone)) return fallback;
    return std::clamp(index.as_int() + (index.as_int() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  Container result;
  for (auto at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end; at += stride) {
    result.push_back(all[at]);
  }
  return result;
}

}  // namespace

Value apply_operator(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return concatenate(to_text(a), to_text(b));
  if (a.is_number() && b.is_number()) return number_operator(op, a, b);
  if (op == "+" && a.is_text() && b.is_text()) return add_text(a, b);
  if (op == "+" && is_list_or_tuple(a) && a.kind() == b.kind()) {
    Items items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value::list(std::move(items), a.kind());
  }
  if (op == "*" && (a.is_text() || is_list_or_tuple(a))) return repeat(a, b.as_int());
  if (op == "*" && (b.is_text() || is_list_or_tuple(b))) return repeat(b, a.as_int());
  if (op == "%" && a.is(Kind::kString)) {
    return Value::string(format_percent(a.text(), b.is(Kind::kTuple) ? b.items() : Items{b}));
  }
  a.require_defined();
  b.require_defined();
  fail("cannot apply '", op, "' to ", a.type_name(), " and ", b.type_name());
}

Value apply_sign(std::string_view op, const Value& value) {
  if (value.is_integral()) return integer_operator(op, 0, value.as_int());
  return Value::real(op == "-" ? -value.as_float() : value.as_float());
}

bool apply_comparison(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return contains(b, a) == (op == "in");
  const int order = compare(a, b);
  return order == 0 ? op.ends_with('=') : (order < 0) == op.starts_with('<');
}

Value get_attribute(const Value& value, std::string_view name) {
  value.require_defined();
  if (name.starts_with("__")) fail("attributes that start with two underscores are not allowed");
  if (value.kind() >= Kind::kNamespace) return value.object().attribute(name);
  if (std::optional<Value> method = find_method(value, name)) return *std::move(method);
  if (value.is(Kind::kDict)) {
    if (const Value* found = find_entry(value.entries(), name)) return *found;
  }
  return missing(value, Value::string(std::string(name)));
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is(Kind::kDict)) {
    if (const Value* found = find_entry(value.entries(), key)) return *found;
  }
  if (key.is_text()) return get_attribute(value, key.text());
  if (key.is_integral() && (value.is_text() || value.is_indexed())) {
    const auto size = static_cast<std::int64_t>(value.length());
    const std::int64_t index = key.as_int() + (key.as_int() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      if (value.is_indexed()) return value.items()[index];
      return get_slice(value, Value::integer(index), Value::integer(index + 1), Value());
    }
  }
  return missing(value, key);
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.is_indexed()) return Value::list(select(value.items(), start, stop, step), value.kind());
  if (!value.is_text()) value.reject("a string or a list to slice");
  std::string text;
  for (const char32_t code : select(decode(value.text()), start, stop, step)) append_code_point(text, code);
  return Value::string(std::move(text), value.kind());
}

}  // namespace brinco::jinja
