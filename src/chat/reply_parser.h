// Splits the text of a chat reply into reasoning, content and tool calls as it arrives.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/reply.h"
#include "chat/call_syntax.h"
#include "chat/harmony.h"

namespace brinco::chat {

// What a reply may hold.
struct ReplyFormat {
  bool reasoning = true;          // it may begin with reasoning
  bool reasoning_opened = false;  // the prompt ends with the opening marker, so the reply starts inside the reasoning
  std::shared_ptr<const std::vector<Function>> functions{};  // those that it may call; null for none
  bool single_call = false;                                  // it ends with its first call
  ReasoningMarkers markers{};
  bool harmony = false;             // it is a series of messages
  bool markers_are_tokens = false;  // so text that spells one does not end a message's content
  bool keeps_markers = false;       // without `reasoning`, those that are special tokens are content too
};

// The result is the same however the text is split. A call is held back until it is complete, and anything that is not
// a well-formed call of a known tool is content. Only whitespace around reasoning and calls is dropped.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  // As ReplyReader::stream_calls.
  void stream_calls() { streams_calls_ = true; }

  // Returns what has become certain. With `last`, nothing is held back.
  Reply push(std::string_view text, bool last);

  // The same for the spelling of a special token that expects() accepts.
  Reply push_marker(std::string_view marker);

  // Whether this marker would have a meaning if it came next.
  bool expects(std::string_view marker) const;

  bool reasoning() const {
    return format_.reasoning && (messages_ ? messages_->in_analysis() : stage_ == Stage::kReasoning);
  }

  // Whether the one call that the format allows has been made. Further text is ignored.
  bool ended() const { return format_.single_call && has_call_; }

 private:
  enum class Stage { kOpening, kReasoning, kAnswer };

  bool in_arguments() const { return !values_.empty(); }
  bool may_reason_again() const { return format_.reasoning && format_.markers.recurs && stage_ == Stage::kAnswer; }

  void read_messages(const std::vector<harmony::MessageReader::Piece>& pieces, Reply& reply);
  void read_pending(bool last, Reply& reply);
  void read_opening(bool last);
  void read_reasoning(bool last, Reply& reply);
  void read_answer(bool last, Reply& reply);
  void add_deltas(const std::vector<CallMatch::Begun>& begun, Reply& reply);
  std::size_t add_calls(CallMatch match, Reply& reply);
  void add_content(std::string_view text, Reply& reply);

  ReplyFormat format_;
  Stage stage_;
  std::optional<harmony::MessageReader> messages_;  // takes the reasoning out before the other stages
  std::string pending_;                             // text that has not been classified yet
  ReadValues values_;                               // of the call that may start pending_
  std::string held_space_;                          // whitespace that becomes content unless only calls follow it
  bool skip_space_ = false;                         // right after a marker or a call
  bool has_content_ = false;
  bool has_call_ = false;
  bool streams_calls_ = false;
  int earlier_calls_ = 0;  // those that began before pending_

  // The calls that have begun in pending_.
  struct BegunCall {
    std::string id;
    std::size_t sent = 0;  // bytes of its arguments
  };
  std::vector<BegunCall> begun_;
};

}  // namespace brinco::chat
