#include "text/template/value.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

constexpr std::size_t kObjectOverhead = 96;

struct Text : Object {
  std::string text;
};

struct Sequence : Object {
  Items items;
  bool used = false;  // whether a generator has been consumed
};

struct Dict : Object {
  Entries entries;
};

void account_for_item(Object& container, const Value& item) {
  container.depth = std::max(container.depth, item.require_storable() + 1);
  if (container.depth > kMaxValueDepth) fail("a value nested deeper than ", kMaxValueDepth, " levels");
}

// Wide enough for every integer and every double, so mixed comparisons are exact.
long double widen(const Value& number) {
  return number.is(Kind::kFloat) ? static_cast<long double>(number.as_float()) : number.as_int();
}

template <typename T>
int order(const T& a, const T& b) {
  return (b < a) - (a < b);
}

bool equal_entries(const Entries& a, const Entries& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const auto& entry) {
           const Value* other = find_entry(b, entry.first);
           return other && equal(entry.second, *other);
         });
}

}  // namespace

Value Object::attribute(std::string_view name) { fail("the attribute '", name, "' is not supported here"); }

Value Object::call(Arguments&) { fail("this value cannot be called"); }

Value Value::undefined(std::string reason) { return string(std::move(reason), Kind::kUndefined); }

Value Value::boolean(bool value) {
  Value result = integer(value);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::integer(std::int64_t value) {
  Value result(Kind::kInt, nullptr);
  result.bits_ = value;
  return result;
}

Value Value::real(double value) {
  if (!std::isfinite(value)) fail("infinity and NaN are not supported");
  Value result(Kind::kFloat, nullptr);
  result.bits_ = std::bit_cast<std::int64_t>(value);
  return result;
}

Value Value::string(std::string text, Kind kind) {
  check_string_size(text.size());
  spend_on_copy(text.size());
  auto object = std::make_shared<Text>();
  object->memory.add(kObjectOverhead + text.capacity());
  object->text = std::move(text);
  return {kind, std::move(object)};
}

Value Value::list(Items items, Kind kind) {
  check_item_count(items.size());
  spend(items.size());
  auto object = std::make_shared<Sequence>();
  object->memory.add(kObjectOverhead + items.capacity() * sizeof(Value));
  for (const Value& item : items) account_for_item(*object, item);
  object->items = std::move(items);
  return {kind, std::move(object)};
}

Value Value::dict(Entries entries) {
  spend(entries.size());
  auto object = std::make_shared<Dict>();
  object->memory.add(kObjectOverhead + entries.capacity() * 2 * sizeof(Value));
  for (const auto& [key, value] : entries) {
    account_for_item(*object, key);
    account_for_item(*object, value);
  }
  object->entries = std::move(entries);
  return {Kind::kDict, std::move(object)};
}

const char* Value::type_name() const {
  static constexpr const char* kNames[] = {"an undefined value", "none",          "a boolean", "an integer",  "a float",
                                           "a string",           "a safe string", "a list",    "a tuple",     "a range",
                                           "a dict view",        "a generator",   "a dict",    "a namespace", "a loop",
                                           "a function"};
  return kNames[static_cast<int>(kind_)];
}

std::int64_t Value::as_int() const {
  if (!is_integral()) reject("an integer");
  return bits_;
}

double Value::as_float() const {
  if (!is_number()) reject("a number");
  return is(Kind::kFloat) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const std::string& Value::text() const {
  if (!is_text()) reject("a string");
  return static_cast<const Text&>(*object_).text;
}

const Items& Value::items() const {
  if (!has_items()) reject("a list");
  return static_cast<const Sequence&>(*object_).items;
}

const Entries& Value::entries() const {
  if (!is(Kind::kDict)) reject("a dict");
  return static_cast<const Dict&>(*object_).entries;
}

void Value::require_defined() const {
  if (is(Kind::kUndefined)) fail(static_cast<const Text&>(*object_).text);
}

void Value::reject(std::string_view expected) const {
  require_defined();
  fail("expected ", expected, ", found ", type_name());
}

int Value::require_storable() const {
  if (kind_ >= Kind::kNamespace) fail("keeping ", type_name(), " in a list, dict or namespace is not supported");
  return object_ ? object_->depth : 0;
}

bool Value::truthy() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_number()) return as_float() != 0;
  if (is_text()) return !text().empty();
  return is(Kind::kGenerator) || kind_ >= Kind::kNamespace || length() > 0;
}

std::size_t Value::length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is_text()) return count_code_points(text());
  if (is(Kind::kDict)) return entries().size();
  if (!has_items() || is(Kind::kGenerator)) reject("a value with a length");
  return items().size();
}

Value Value::iterate() const {
  if (is(Kind::kGenerator) && std::exchange(static_cast<Sequence&>(*object_).used, true)) {
    fail("reading a generator twice is not supported; pass it through 'list' first");
  }
  if (has_items()) return *this;
  Items result;
  if (is_text()) {
    check_item_count(length());
    for (std::size_t at = 0; at < text().size();) {
      const std::size_t start = at;
      next_code_point(text(), at);
      result.push_back(string(text().substr(start, at - start)));
    }
  } else if (is(Kind::kDict)) {
    for (const auto& entry : entries()) result.push_back(entry.first);
  } else if (!is(Kind::kUndefined)) {
    reject("something to iterate over");
  }
  return list(std::move(result));
}

bool equal(const Value& a, const Value& b) {
  spend(1);
  if (a.is_number() && b.is_number()) return widen(a) == widen(b);
  if (a.is_text() && b.is_text()) {
    spend_on_copy(std::min(a.text().size(), b.text().size()));
    return a.text() == b.text();
  }
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::kUndefined) || a.is(Kind::kNone)) return true;
  if (a.is(Kind::kDict)) return equal_entries(a.entries(), b.entries());
  if (!a.is_indexed()) fail("comparing ", a.type_name(), " with another is not supported");
  return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
}

int compare(const Value& a, const Value& b) {
  spend(1);
  if (a.is_number() && b.is_number()) return order(widen(a), widen(b));
  if (a.is_text() && b.is_text()) {
    spend_on_copy(std::min(a.text().size(), b.text().size()));
    return a.text().compare(b.text());  // UTF-8 sorts as its code points do.
  }
  a.require_defined();
  b.require_defined();
  if (a.kind() != b.kind() || !(a.is(Kind::kList) || a.is(Kind::kTuple))) {
    fail("cannot order ", a.type_name(), " and ", b.type_name());
  }
  const auto [left, right] =
      std::mismatch(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
  if (left != a.items().end() && right != b.items().end()) return compare(*left, *right);
  return order(a.length(), b.length());
}

bool is_hashable(const Value& value) {
  spend(1);
  if (value.is(Kind::kTuple)) return std::all_of(value.items().begin(), value.items().end(), is_hashable);
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kView);
}

void require_hashable(const Value& value) {
  if (!is_hashable(value)) fail(value.type_name(), " cannot be a key");
}

const Value* find_entry(const Entries& entries, const Value& key) {
  if (key.is_text()) return find_entry(entries, key.text());
  for (const auto& entry : entries) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

const Value* find_entry(const Entries& entries, std::string_view key) {
  spend_on_copy(entries.size() * (32 + key.size()));
  for (const auto& entry : entries) {
    if (entry.first.is_text() && entry.first.text() == key) return &entry.second;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  require_hashable(key);
  if (const Value* found = find_entry(entries, key)) {
    *const_cast<Value*>(found) = std::move(value);
  } else {
    entries.emplace_back(key, std::move(value));
  }
}

Items entry_pairs(const Entries& entries) {
  Items pairs;
  for (const auto& [key, value] : entries) pairs.push_back(Value::list({key, value}, Kind::kTuple));
  return pairs;
}

bool Arguments::has(std::string_view name) const { return taken_ < positional.size() || find_entry(named, name); }

Value Arguments::take(std::string_view name) {
  if (!has(name)) fail("an argument is missing", name.empty() ? "" : ": ", name);
  return take(name, Value());
}

Value Arguments::take(std::string_view name, Value fallback) {
  if (taken_ < positional.size()) return positional[taken_++];
  const auto found = std::find_if(named.begin(), named.end(), [&](const auto& e) { return e.first.text() == name; });
  if (found == named.end()) return fallback;
  Value value = std::move(found->second);
  named.erase(found);
  return value;
}

Arguments Arguments::take_rest() {
  Arguments rest;
  while (has()) rest.positional.push_back(take());
  rest.named.swap(named);
  return rest;
}

void Arguments::finish(std::string_view callee) const {
  if (taken_ < positional.size()) fail("too many arguments for '", callee, "', or one that is not supported");
  if (!named.empty()) fail("unexpected argument '", named[0].first.text(), "' for '", callee, "'");
}

}  // namespace brinco::jinja
