// The values that a template computes with. They behave as the Python objects they stand for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/template/budget.h"

namespace brinco::jinja {

enum class Kind {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kMarkup,  // from `safe`: a string that escapes whatever is added to it
  kList,
  kTuple,
  kRange,
  kView,       // from a dict's items(), keys() or values()
  kGenerator,  // from `map`, `select` and the like: always true, has no length, and can be read once
  kDict,
  // The kinds below can be stored only in variables, never in containers, so values cannot form a cycle.
  kNamespace,
  kLoop,
  kFunction,
};

class Value;
class Arguments;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// What a Value points to.
struct Object {
  virtual ~Object() = default;

  // Namespaces and loops have attributes, and functions can be called. The defaults throw.
  virtual Value attribute(std::string_view name);
  virtual Value call(Arguments& arguments);

  Reservation memory;
  int depth = 0;
};

// Cheap to copy, and immutable except for namespaces, loops and generators. Creating one checks the size limits.
class Value {
 public:
  Value() = default;  // None
  Value(Kind kind, std::shared_ptr<Object> object) : kind_(kind), object_(std::move(object)) {}

  // `reason` becomes the error if the value is used for more than a test.
  static Value undefined(std::string reason);
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value real(double value);
  static Value string(std::string text, Kind kind = Kind::kString);
  static Value list(Items items, Kind kind = Kind::kList);
  static Value dict(Entries entries);  // The keys must be distinct.

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_text() const { return is(Kind::kString) || is(Kind::kMarkup); }
  bool is_indexed() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  const char* type_name() const;

  // Each throws if the value is of another kind.
  std::int64_t as_int() const;
  double as_float() const;
  const std::string& text() const;
  const Items& items() const;
  const Entries& entries() const;

  Object& object() const { return *object_; }

  // Throws the reason of an undefined value.
  void require_defined() const;
  [[noreturn]] void reject(std::string_view expected) const;
  // Throws unless a list, dict or namespace may hold this value. Returns how deep it is nested.
  int require_storable() const;

  bool truthy() const;
  std::size_t length() const;
  // A value whose items() are what a `for` loop would see. This consumes a generator.
  Value iterate() const;

 private:
  Kind kind_ = Kind::kNone;
  std::int64_t bits_ = 0;  // an integer, or the bits of a double
  std::shared_ptr<Object> object_;
};

bool equal(const Value& a, const Value& b);
// Negative, zero or positive. Throws for kinds that Python does not order.
int compare(const Value& a, const Value& b);

bool is_hashable(const Value& value);
void require_hashable(const Value& value);
const Value* find_entry(const Entries& entries, const Value& key);
const Value* find_entry(const Entries& entries, std::string_view key);
void set_entry(Entries& entries, const Value& key, Value value);
// The (key, value) tuples.
Items entry_pairs(const Entries& entries);

// The arguments of a call. The callee takes them in the order of its parameters, and finish() refuses any left over.
class Arguments {
 public:
  Items positional;
  Entries named;

  // An empty `name` is a parameter that cannot be given by name.
  bool has(std::string_view name = {}) const;
  Value take(std::string_view name = {});
  Value take(std::string_view name, Value fallback);
  bool take_flag(std::string_view name) { return take(name, Value()).truthy(); }
  Arguments take_rest();
  void finish(std::string_view callee) const;

 private:
  std::size_t taken_ = 0;
};

}  // namespace brinco::jinja
