// A compiled schema. A Shape is a set of values of one JSON type, and a Choice is a union of shapes. Shapes refer to
// choices for their items and property values. Both are identified by their index in the Grammar.
//
// The grammar describes what is valid, and marks the subset of it that is generated (docs/json-schema.md).
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "schema/marker_trie.h"
#include "schema/reply_rules.h"
#include "schema/rules.h"

namespace brinco::schema {

// The deepest nesting of arrays and objects in a reply. It equals the limit of Brinco's own JSON parser.
inline constexpr int kMaxDepth = 64;

// Limits on the shapes that the matcher tracks at one position, and on the open-ended strings and numbers among them,
// which are those not from a fixed list. They bound the time that a token takes.
inline constexpr int kMaxShapes = 1024;
inline constexpr int kMaxOpenStrings = 16;
inline constexpr int kMaxOpenNumbers = 32;

// The depth of a shape or choice that has no value that can be generated.
inline constexpr int kImpossibleDepth = kMaxDepth + 1;

// A named property, or a class of additional properties.
struct Member {
  int key = 0;    // index of a string shape
  int value = 0;  // index of a choice
  std::string name{};
  bool required = false;
  bool generated = true;  // false if the property is valid but never generated
  int required_left = 0;  // the number of required members from this one to the last
};

// A set of values of one kind. Only the fields for that kind are used.
struct Shape {
  Kind kind = Kind::kNull;
  int depth = kImpossibleDepth;  // the smallest nesting depth that any of the values needs

  NumberSet numbers{};

  std::shared_ptr<const Automaton> text{};
  LengthLimits lengths{};
  bool from_fixed_list = false;  // the strings come from an enum, a const or a property's name

  CountRange count{};  // of items or members

  std::vector<int> prefix{};  // the choice for each leading item of an array
  int rest = 0;               // the choice for every later item
  bool unique_items = false;  // DuplicateFilter enforces this

  std::vector<Member> members{};  // the named ones in order, then the additional ones; no key matches two
  int named = 0;                  // how many members are named

  int item(int index) const { return index < std::ssize(prefix) ? prefix[index] : rest; }
};

// A union of shapes.
struct Choice {
  std::vector<int> shapes;
  // Shapes that are valid but never generated, such as a number under a schema with `properties` and no `type`.
  std::vector<int> not_generated;
  int depth = kImpossibleDepth;
};

// A compiled ReplyRules.
struct Grammar {
  // An outermost value. There is one for each trigger, in order, and then one for the untriggered value, if any.
  struct Root {
    int choice = 0;
    std::string close{};
    Notation notation = Notation::kJson;
  };

  std::vector<Shape> shapes;
  std::vector<Choice> choices;
  std::vector<Root> roots;
  int untriggered_root = -1;

  std::string before;
  MarkerTrie after;  // ReplyRules::after, and then any `interrupt`
  std::string resume;
  std::string interrupt;
  MarkerTrie triggers;
  std::vector<int> triggered_roots;  // by the index of the marker in `triggers`
  bool free_text = false;
  bool required = false;
  bool single = false;

  bool has_unique_items = false;
  std::size_t compile_steps = 0;  // what the Budget counted
  std::string note;               // what a user should know, such as an unknown format; usually empty
};

inline constexpr std::size_t kMaxMarkerBytes = 1024;
inline constexpr std::size_t kMaxTriggers = 512;

// Throws InvalidArgument if a schema is malformed, unenforceable, unsatisfiable or past a limit. The limits apply to
// all the schemas together.
Grammar compile(const ReplyRules& reply);

// The grammar of a reply that is one value.
Grammar compile(std::string_view schema);

}  // namespace brinco::schema
