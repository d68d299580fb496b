// Parts a chat reply into reasoning, content and tool calls as it arrives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco::service {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";

// What a reply may hold.
struct ReplyForm {
  bool reasoning = true;           // it may begin with <think>
  bool reasoning_open = false;     // the prompt has written that already
  std::vector<std::string> tools;  // the names that it may call
  bool single_call = false;        // it ends with its first call
};

struct ReplyParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  void append(const ReplyParts& more);
};

// The parts add up to the same, however the reply is split. A call is held until it is whole, and then whatever is not
// a well-formed call of a known tool is content. Only space around reasoning and calls is dropped.
//
// A call is {"name": N, "arguments" or "parameters": {...}}, or a list of those, inside <tool_call> tags. Before any
// content it needs no tags, and may follow <|python_tag|> or another call and ";". <function=N>{...}</function> is one
// too.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyForm form);

  // Returns what has become certain. With `last`, nothing is held back.
  ReplyParts push(std::string_view text, bool last);

  // Whether this is a tag that it looks for. A tokenizer may count one as special, and leave it out of the text.
  bool expects(std::string_view tag) const;

  bool reasoning() const { return stage_ == Stage::kReasoning; }

  // Whether a reply of a single call has made it. Further text is ignored.
  bool ended() const { return form_.single_call && called_; }

 private:
  enum class Stage { kOpening, kReasoning, kAnswer };

  void read_opening(bool last);
  void read_reasoning(bool last, ReplyParts& parts);
  void read_answer(bool last, ReplyParts& parts);
  void add_content(std::string_view text, ReplyParts& parts);

  ReplyForm form_;
  Stage stage_;
  std::string pending_;
  std::string gap_;          // space that is content unless a call follows and nothing else
  bool skip_space_ = false;  // after a tag or a call
  bool spoke_ = false;       // there is content
  bool called_ = false;
};

}  // namespace brinco::service
