#include "chat/harmony.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "chat/markers.h"
#include "chat/whitespace.h"

namespace brinco::chat::harmony {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kConstrain = "<|constrain|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

// Text that has gone on for longer without kHeaderEnd is no header.
constexpr std::size_t kMaxHeaderBytes = 512;

// The word after the last `label`. The model sometimes writes a channel twice.
std::string_view word_after(std::string_view header, std::string_view label) {
  const std::size_t at = header.rfind(label);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + label.size());
  header.remove_prefix(leading_space(header));
  return header.substr(0, header.find_first_of(" \t\r\n<"));
}

// Whether the text has only the words of headers, of which the last may be cut off.
bool has_only_header_words(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {kStart, kChannel, kConstrain, kMessageEnd, kRecipient, "assistant", "analysis", "commentary", "final", "json"});
  for (text.remove_prefix(leading_space(text)); !text.empty(); text.remove_prefix(leading_space(text))) {
    const auto word = std::ranges::find_if(kWords, [&](std::string_view one) { return text.starts_with(one); });
    if (word == kWords.end()) {
      const auto is_cut = [&](std::string_view one) { return one.starts_with(text); };
      return is_cut(kHeaderEnd) || std::ranges::any_of(kWords, is_cut);
    }
    const std::size_t size = *word == kRecipient ? text.find_first_of(" \t\r\n<{(") : word->size();
    text.remove_prefix(std::min(size, text.size()));
  }
  return true;
}

// Whether the text starts with a message that has a body but no kHeaderEnd before it.
bool lacks_header_end(std::string_view text, bool last) {
  const std::size_t header_end = text.find(kHeaderEnd);
  if (last && header_end == std::string_view::npos) return !has_only_header_words(text);
  const std::size_t message_end = text.rfind(kMessageEnd, header_end);
  return message_end != std::string_view::npos && !has_only_header_words(text.substr(0, message_end));
}

void fit_effort(std::map<std::string, std::string>& variables) {
  constexpr char kEffort[] = "reasoning_effort";
  const auto is = [&](const char* name, std::string_view json) {
    const auto found = variables.find(name);
    return found != variables.end() && found->second == json;
  };
  const bool is_only_off = !variables.contains(kEffort) && is("enable_thinking", "false");
  if (is_only_off || is(kEffort, R"("none")") || is(kEffort, R"("minimal")")) variables[kEffort] = R"("low")";
  if (is(kEffort, R"("xhigh")") || is(kEffort, R"("max")")) variables[kEffort] = R"("high")";
}

// As MessageReader leaves it in the content when it keeps the analysis.
void move_analysis_to_reasoning(Message& message) {
  std::string_view content = message.content;
  while (content.starts_with(kAnalysis)) {
    content.remove_prefix(kAnalysis.size());
    const std::string_view analysis = content.substr(0, content.find(kMessageEnd));
    message.reasoning_content += analysis;
    content.remove_prefix(std::min(content.size(), analysis.size() + kMessageEnd.size()));
  }
  message.content = std::string(content);
}

// The template raises an error for these two headers. A space makes them harmless.
void break_up_headers(std::string& text) {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const FoundMarker header = find_marker(rest, {kAnalysis, kFinal});
    const std::size_t size = header.marker.empty() ? rest.size() : header.at + kChannel.size();
    result += cat(rest.substr(0, size), header.marker.empty() ? "" : " ");
    rest.remove_prefix(size);
  }
  text = std::move(result);
}

}  // namespace

bool is_marker(std::string_view piece) {
  return piece == kStart || piece == kChannel || piece == kConstrain || piece == kHeaderEnd || piece == kMessageEnd;
}

std::vector<std::string> call_headers(std::string_view function) {
  const std::string recipient = cat(' ', kRecipient, kFunctions, function);
  std::vector<std::string> headers;
  for (const char* type : {" <|constrain|>json", "<|constrain|>json", " json", ""}) {
    headers.push_back(cat(kChannel, "commentary", recipient, type, kHeaderEnd));
    headers.push_back(cat(recipient, kChannel, "commentary", type, kHeaderEnd));
  }
  return headers;
}

std::vector<std::string> call_header_ends(std::string_view function) {
  std::vector<std::string> ends;
  for (const char* channel : {"", "<|channel|>commentary", "<|channel|>analysis"}) {
    for (const char* type : {" <|constrain|>json", "<|constrain|>json", " json", " code", ""}) {
      ends.push_back(cat(kRecipient, kFunctions, function, channel, type, kHeaderEnd));
    }
  }
  return ends;
}

void fit_chat(Chat& chat) {
  fit_effort(chat.variables);
  for (Message& message : chat.messages) {
    if (message.role != "assistant") continue;
    move_analysis_to_reasoning(message);
    break_up_headers(message.content);
    break_up_headers(message.reasoning_content);
  }
}

MessageReader::MessageReader(bool keeps_analysis, bool in_analysis)
    : keeps_analysis_(keeps_analysis), stage_(in_analysis ? Stage::kReasoning : Stage::kBetween) {}

std::vector<MessageReader::Piece> MessageReader::read(std::string_view text, bool last, bool may_end_content) {
  std::vector<Piece> pieces;
  pending_ += text;
  for (bool more = true; more && !pending_.empty();) {
    more = stage_ == Stage::kBetween ? read_header(last, pieces) : read_body(last, may_end_content, pieces);
  }
  return pieces;
}

// Text without a whole header is content. A header that the end of the reply cuts off is dropped.
bool MessageReader::read_header(bool last, std::vector<Piece>& pieces) {
  const std::string_view text = std::string_view(pending_).substr(0, kMaxHeaderBytes);
  const std::string_view start = text.substr(leading_space(text));
  const FoundMarker opening = find_marker(start, {kStart, kChannel, kConstrain, kHeaderEnd, kRecipient});
  const std::size_t end = text.find(kHeaderEnd);
  const bool may_be_header = opening.at == 0 && (end != std::string_view::npos || text.size() < kMaxHeaderBytes);
  if (!may_be_header || (last && opening.marker.empty()) || lacks_header_end(text, last)) {
    stage_ = Stage::kContent;
    add_body(text.substr(0, 1), pieces);  // so that a marker here does not end the message at once
    pending_.erase(0, 1);
    return true;
  }
  if (end == std::string_view::npos) return false;

  const std::string_view header = text.substr(0, end);
  const std::string_view recipient = word_after(header, kRecipient);
  if (!recipient.empty() && recipient != "assistant") {
    stage_ = Stage::kCall;
    const bool is_function = recipient.starts_with(kFunctions);
    pieces.push_back({.text = is_function ? cat(kCallOpen, recipient.substr(kFunctions.size()), kCallNameClose)
                                          : cat(header, kHeaderEnd)});
  } else if (word_after(header, kChannel) == "analysis") {
    stage_ = Stage::kReasoning;
    if (keeps_analysis_) pieces.push_back({.text = std::string(kAnalysis)});
  } else {
    stage_ = Stage::kContent;
  }
  pending_.erase(0, end + kHeaderEnd.size());
  return true;
}

// Returns the bytes up to and including the next quote that opens or closes a string, or all of them.
std::size_t MessageReader::skip_json_string(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (std::exchange(in_escape_, false)) continue;
    in_escape_ = in_string_ && text[at] == '\\';
    if (text[at] != '"') continue;
    in_string_ = !in_string_;
    return at + 1;
  }
  return text.size();
}

// The start of a header makes up for a missing kMessageEnd, but not in the analysis, which a constraint leaves free
// up to that marker.
bool MessageReader::read_body(bool last, bool may_end_content, std::vector<Piece>& pieces) {
  const std::string_view text = pending_;
  FoundMarker end{text.size(), {}};
  if (stage_ == Stage::kReasoning) {
    end = find_marker(text, {kMessageEnd});
  } else if (stage_ == Stage::kContent ? may_end_content : !in_string_) {
    end = find_marker(text, {kMessageEnd, kStart, kChannel});
  }
  if (last && end.marker.empty()) end.at = text.size();
  const bool was_in_string = in_string_;
  const std::size_t size = stage_ == Stage::kCall ? skip_json_string(text.substr(0, end.at)) : end.at;
  add_body(text.substr(0, size), pieces);
  pending_.erase(0, size);
  if (in_string_ != was_in_string) return true;
  if (end.marker.empty()) return false;

  if (end.marker == kMessageEnd) pending_.erase(0, kMessageEnd.size());
  const bool keeps_marker = stage_ == Stage::kReasoning && keeps_analysis_;
  pieces.push_back({.text = std::string(keeps_marker ? kMessageEnd : ""), .ends_message = true});
  stage_ = Stage::kBetween;
  message_has_text_ = false;
  return true;
}

// A blank line parts a message from an earlier one of its kind.
void MessageReader::add_body(std::string_view text, std::vector<Piece>& pieces) {
  if (text.empty()) return;
  const bool is_reasoning = stage_ == Stage::kReasoning && !keeps_analysis_;
  bool follows_another = false;
  if (!std::exchange(message_has_text_, true) && (is_reasoning || stage_ == Stage::kContent)) {
    follows_another = std::exchange(is_reasoning ? has_reasoning_ : has_content_, true);
  }
  pieces.push_back({is_reasoning, cat(follows_another ? "\n\n" : "", text)});
}

}  // namespace brinco::chat::harmony
