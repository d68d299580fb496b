// Says which parts of a reply are JSON, and which schemas they meet. Plain values, with nothing to link.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

namespace brinco::schema {

// How a triggered value is spelled. Each but JSON is described in a file of its own, such as xml_notation.cpp.
enum class Notation { kJson, kXml, kGemma, kPython };

inline constexpr std::string_view kGemmaQuote = "<|\"|>";
inline constexpr std::string_view kNotInPythonNames = " \t\r\n=,()'\"";

// A marker that starts a JSON value, such as the opening tag of a tool call. A marker may be a special token's
// spelling, ordinary text that spans tokens, or a mix of the two.
struct Trigger {
  std::string open;    // not empty; a little white space may follow it before JSON
  std::string schema;  // of the value that follows
  // Text that must follow the value. A little white space may precede it, unless it starts with white space itself.
  std::string close{};
  std::string name{};  // shown before the path in errors and notes about the schema
  Notation notation = Notation::kJson;
  std::vector<std::string> other_opens{};  // markers that do the same as `open`

  auto operator<=>(const Trigger&) const = default;
};

// A reply is any text up to `after`, if that is set, and then one of these:
//
//   schema   free_text   the rest of the reply
//   empty    true        any text, in which each trigger starts a value
//   empty    false       one or more triggered values, with only white space around them
//   set      (unused)    either one value of `schema`, or triggered values as in the row above
//
// If one marker contains another, the one that is complete first applies. EOS is allowed wherever the reply is whole.
struct ReplyRules {
  std::string schema{};
  std::string after{};
  std::vector<Trigger> triggers{};
  bool free_text = true;
  bool required = false;  // at least one trigger must come, so a value of `schema` may not
  bool single = false;    // the reply ends with its first triggered value

  // If this is set, the text up to `after` comes only in a reply that starts with this marker.
  std::string before{};
  std::string resume{};     // text that must follow `after`
  std::string interrupt{};  // the start of a trigger that may also come in place of `after`

  auto operator<=>(const ReplyRules&) const = default;
};

}  // namespace brinco::schema
