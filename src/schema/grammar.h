// A schema compiled into the shapes that a reply may take.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "schema/rules.h"

namespace brinco::schema {

// Of arrays and objects in a reply. Brinco's own JSON reader takes no more.
inline constexpr int kMaxDepth = 64;

// The shapes that one place in a reply may have at once, and the strings among them that are not from a fixed list.
// These bound the time that a token takes.
inline constexpr int kMaxShapes = 1024;
inline constexpr int kMaxOpenStrings = 16;

// A depth for what cannot be written at all.
inline constexpr int kNever = kMaxDepth + 1;

// A property, or a class of additional ones.
struct Member {
  int key = 0;    // a string's shape
  int value = 0;  // a choice
  std::string name{};
  bool required = false;
  bool written = true;    // false for what is valid but left out
  int required_left = 0;  // among this member and those after it
};

// Values of one kind.
struct Shape {
  Kind kind = Kind::kNull;
  int depth = kNever;  // the least nesting that one of them needs

  Numbers numbers{};

  std::shared_ptr<const Automaton> text{};
  Lengths lengths{};
  bool listed = false;  // the strings come from an enum, a const or a property's name

  Counts count{};  // of items or members

  std::vector<int> prefix{};  // choices
  int rest = 0;

  std::vector<Member> members{};  // the named ones in order, then the additional ones; no key fits two
  int named = 0;

  int item(int index) const { return index < std::ssize(prefix) ? prefix[index] : rest; }
};

// Values of any of some shapes.
struct Choice {
  std::vector<int> shapes;
  std::vector<int> unwritten;  // also valid, as a number is for a schema with `properties` and no `type`
  int depth = kNever;
};

// Choice 0 is the reply's.
struct Grammar {
  std::vector<Shape> shapes;
  std::vector<Choice> choices;
};

// Throws InvalidArgument if the schema is malformed, unenforceable, unsatisfiable or past a limit.
Grammar compile(std::string_view schema);

}  // namespace brinco::schema
