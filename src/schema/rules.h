// The first stage of compiling: a JSON schema parsed into Rules, with its keywords validated and references resolved.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/automaton.h"
#include "schema/notes.h"
#include "schema/number.h"

namespace brinco::schema {

inline constexpr std::size_t kMaxSchemaBytes = std::size_t{1} << 20;
inline constexpr std::size_t kRuleSteps = 80;  // what one Rule costs in the compile budget

enum class Kind : std::uint8_t { kNull, kTrue, kFalse, kNumber, kString, kArray, kObject };
inline constexpr int kKinds = 7;
inline constexpr unsigned kAllKinds = (1U << kKinds) - 1;

constexpr unsigned bit(Kind kind) { return 1U << static_cast<int>(kind); }

struct CountRange {
  int min = 0;
  int max = LengthLimits::kUnlimited;
};

// One schema object. `enum`, `const` and `nullable` are rewritten in terms of the other fields.
struct Rule {
  struct Branches {
    std::vector<const Rule*> rules;
    bool exclusive = false;  // true for oneOf, false for anyOf
  };
  struct Pattern {
    std::string text;
    std::string path;
    bool is_format = false;
  };
  // `if`, with `then` and `else`, either of which may be null. `not` and dependencies are rewritten as conditions.
  struct Condition {
    const Rule* when;
    const Rule* then;
    const Rule* otherwise;
  };

  std::string path;
  std::vector<const Rule*> all_of;
  std::vector<Branches> any_of;
  std::vector<Condition> conditions;

  unsigned kinds = kAllKinds;
  unsigned mentioned = 0;   // the kinds that its keywords apply to, such as kObject for `properties`
  bool derived = false;     // the schema's author did not write it, so it does not say which types to generate
  bool incomplete = false;  // a negation that lacks some of its values

  NumberSet numbers;
  std::vector<NumberSet> failing_numbers;  // for each bound, the numbers beyond it

  CountRange length;
  std::optional<std::vector<std::string>> texts;
  std::vector<Pattern> patterns;
  std::vector<std::string> excluded_texts;  // only in negations
  std::vector<Pattern> excluded_patterns;

  CountRange items;
  std::vector<const Rule*> prefix;
  const Rule* rest = nullptr;
  bool unique_items = false;

  CountRange members;
  std::optional<std::vector<std::string>> names;  // of `properties`, in order
  std::map<std::string, const Rule*> properties;
  std::vector<std::string> required;
  std::vector<std::pair<Pattern, const Rule*>> pattern_properties;
  const Rule* additional = nullptr;
  const Rule* property_names = nullptr;
};

using Rules = std::vector<const Rule*>;

// The first rule is the root. Definitions that nothing refers to are not read. Paths start with `name`. Throws
// InvalidArgument.
std::deque<Rule> read_rules(std::string_view schema, const std::string& name, Budget& budget, Notes& notes);

}  // namespace brinco::schema
