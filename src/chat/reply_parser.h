// Splits the text of a chat reply into reasoning, content and tool calls as it arrives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "brinco/reply.h"
#include "chat/dialect.h"

namespace brinco::chat {

// What a reply may hold.
struct ReplyFormat {
  bool reasoning = true;           // it may begin with reasoning
  bool reasoning_opened = false;   // the prompt ends with the opening marker, so the reply starts inside the reasoning
  std::vector<std::string> tools;  // the functions that it may call
  bool single_call = false;        // it ends with its first call
  const Dialect* dialect = &default_dialect();
};

// The result is the same however the text is split. A call is held back until it is complete, and anything that is not
// a well-formed call of a known tool is content. Only whitespace around reasoning and calls is dropped.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  // Returns what has become certain. With `last`, nothing is held back.
  Reply push(std::string_view text, bool last);

  // Whether this marker would have a meaning if it came next.
  bool expects(std::string_view marker) const;

  bool reasoning() const { return stage_ == Stage::kReasoning; }

  // Whether the one call that the format allows has been made. Further text is ignored.
  bool ended() const { return format_.single_call && has_call_; }

 private:
  enum class Stage { kOpening, kReasoning, kAnswer };

  const Dialect& dialect() const { return *format_.dialect; }
  void read_opening(bool last);
  void read_reasoning(bool last, Reply& reply);
  void read_answer(bool last, Reply& reply);
  void add_content(std::string_view text, Reply& reply);

  ReplyFormat format_;
  Stage stage_;
  std::string pending_;      // text that has not been classified yet
  std::string held_space_;   // whitespace that becomes content unless only calls follow it
  bool skip_space_ = false;  // right after a marker or a call
  bool has_content_ = false;
  bool has_call_ = false;
};

}  // namespace brinco::chat
