// OpenAI's Harmony format, in which a reply is a series of messages. The header of each names a channel and perhaps a
// recipient:
//
//   <|channel|>analysis<|message|>REASONING<|end|><|start|>assistant<|channel|>final<|message|>CONTENT<|return|>
//   <|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS<|call|>
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco::chat::harmony {

inline constexpr std::string_view kReplyStart = "<|start|>assistant";
inline constexpr std::string_view kHeaderEnd = "<|message|>";
inline constexpr std::string_view kMessageEnd = "<|end|>";
inline constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
inline constexpr std::string_view kFinal = "<|channel|>final<|message|>";
inline constexpr std::string_view kFinalJson = "<|channel|>final <|constrain|>json<|message|>";

// What stands around a function's name in the header that the template writes.
inline constexpr std::string_view kCallOpen = "<|start|>assistant to=functions.";
inline constexpr std::string_view kCallNameClose = "<|channel|>commentary json<|message|>";

// Whether a special token of this spelling is a part of a header, or ends a message.
bool is_marker(std::string_view piece);

// The headers that a call of this function should have, after kReplyStart.
std::vector<std::string> call_headers(std::string_view function);

// The ends of the headers that a call may have, from its recipient on.
std::vector<std::string> call_header_ends(std::string_view function);

// Turns any request for an effort into one of the three that the model knows, and takes out of the assistant's
// messages the headers that the template refuses.
void fit_chat(Chat& chat);

// Splits a reply into its messages as it arrives. The result is the same however the text is split.
class MessageReader {
 public:
  struct Piece {
    bool is_reasoning = false;
    std::string text;  // a call gets the header that the template writes
    bool ends_message = false;
  };

  // With `keeps_analysis`, reasoning is content and keeps its markers. With `in_analysis`, the prompt has opened it.
  MessageReader(bool keeps_analysis, bool in_analysis);

  // Returns what has become certain. With `last`, nothing is held back. Without `may_end_content`, a marker in this
  // text is a part of any content that it stands in.
  std::vector<Piece> read(std::string_view text, bool last, bool may_end_content);

  bool in_analysis() const { return stage_ == Stage::kReasoning; }

 private:
  enum class Stage { kBetween, kReasoning, kContent, kCall };

  // They return false if they need more text.
  bool read_header(bool last, std::vector<Piece>& pieces);
  bool read_body(bool last, bool may_end_content, std::vector<Piece>& pieces);

  std::size_t skip_json_string(std::string_view text);
  void add_body(std::string_view text, std::vector<Piece>& pieces);

  bool keeps_analysis_;
  Stage stage_;
  std::string pending_;
  bool message_has_text_ = false;
  bool has_reasoning_ = false;
  bool has_content_ = false;
  bool in_string_ = false;  // of a call's arguments, where markers are only text
  bool in_escape_ = false;
};

}  // namespace brinco::chat::harmony
