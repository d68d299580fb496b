#include "chat/reply_parser.h"

#include <utility>

#include "chat/markers.h"
#include "chat/random_id.h"
#include "chat/whitespace.h"

namespace brinco::chat {

ReplyParser::ReplyParser(ReplyFormat format)
    : format_(std::move(format)), stage_(format_.reasoning && !format_.harmony ? Stage::kOpening : Stage::kAnswer) {
  if (format_.harmony) messages_.emplace(!format_.reasoning, format_.reasoning_opened);
  if (stage_ == Stage::kOpening && format_.reasoning_opened) pending_ = format_.markers.open;
}

bool ReplyParser::expects(std::string_view marker) const {
  if (messages_) return harmony::is_marker(marker);
  if (holds_token(format_.markers.open, marker)) {
    return format_.keeps_markers || (stage_ == Stage::kOpening && !format_.reasoning_opened) || may_reason_again();
  }
  if (marker == format_.markers.close) {
    return format_.keeps_markers || stage_ == Stage::kReasoning || (may_reason_again() && in_arguments()) ||
           (stage_ == Stage::kOpening && format_.reasoning_opened);
  }
  return format_.functions && is_call_marker(marker);
}

Reply ReplyParser::push(std::string_view text, bool last) {
  Reply reply;
  if (messages_) {
    read_messages(messages_->read(text, last, /*may_end_content=*/!format_.markers_are_tokens), reply);
  } else {
    pending_ += text;
  }
  read_pending(last, reply);
  return reply;
}

Reply ReplyParser::push_marker(std::string_view marker) {
  Reply reply;
  if (messages_) {
    read_messages(messages_->read(marker, /*last=*/false, /*may_end_content=*/true), reply);
  } else {
    if (may_reason_again() && !in_arguments() && holds_token(format_.markers.open, marker)) {
      read_answer(true, reply);
      if (!ended()) stage_ = Stage::kOpening;
    }
    const bool is_doubled = stage_ == Stage::kOpening && format_.markers.recurs && pending_ == marker;
    if (!is_doubled) pending_ += marker;
  }
  read_pending(false, reply);
  return reply;
}

void ReplyParser::read_pending(bool last, Reply& reply) {
  if (stage_ == Stage::kOpening) read_opening(last);
  if (stage_ == Stage::kReasoning) read_reasoning(last, reply);
  if (stage_ == Stage::kAnswer) read_answer(last, reply);
}

void ReplyParser::read_messages(const std::vector<harmony::MessageReader::Piece>& pieces, Reply& reply) {
  for (const harmony::MessageReader::Piece& piece : pieces) {
    if (ended()) return;
    (piece.is_reasoning ? reply.reasoning : pending_) += piece.text;
    if (piece.ends_message) read_answer(true, reply);
  }
}

void ReplyParser::read_opening(bool last) {
  const std::size_t start = leading_space(pending_);
  const std::string_view text = std::string_view(pending_).substr(start);
  if (text.starts_with(format_.markers.open)) {
    pending_.erase(0, start + format_.markers.open.size());
    stage_ = Stage::kReasoning;
    skip_space_ = true;
  } else if (last || !format_.markers.open.starts_with(text)) {
    stage_ = Stage::kAnswer;
  }
}

void ReplyParser::read_reasoning(bool last, Reply& reply) {
  if (skip_space_) pending_.erase(0, leading_space(pending_));
  if (pending_.empty()) return;
  const std::string_view text = pending_;
  const ReasoningMarkers& markers = format_.markers;
  const FoundMarker end = find_marker(text, {markers.close, format_.functions ? markers.interrupt : ""});
  skip_space_ = !end.marker.empty();
  reply.reasoning = without_trailing_space(last && !skip_space_ ? text : text.substr(0, end.at));
  if (skip_space_) stage_ = Stage::kAnswer;
  const std::size_t marker_size = end.marker == markers.close ? markers.close.size() : 0;
  pending_.erase(0, skip_space_ ? end.at + marker_size : reply.reasoning.size());
}

void ReplyParser::add_content(std::string_view text, Reply& reply) {
  reply.content += std::exchange(held_space_, "");
  reply.content += text;
  has_content_ = true;
  skip_space_ = false;
}

void ReplyParser::add_deltas(const std::vector<CallMatch::Begun>& begun, Reply& reply) {
  for (std::size_t i = 0; i < begun.size(); ++i) {
    ToolCallDelta delta{.index = earlier_calls_ + static_cast<int>(i)};
    if (i == begun_.size()) {
      delta.name = begun[i].name;
      delta.id = begun_.emplace_back(BegunCall{random_id("call_")}).id;
    }
    delta.arguments = begun[i].arguments.substr(std::exchange(begun_[i].sent, begun[i].arguments.size()));
    if (!delta.id.empty() || !delta.arguments.empty()) reply.call_deltas.push_back(std::move(delta));
  }
}

// Returns the bytes that the calls take. In a stream that includes a call that broke off.
std::size_t ReplyParser::add_calls(CallMatch match, Reply& reply) {
  if (match.calls.empty() && begun_.empty()) return 0;
  if (format_.single_call && match.calls.size() > 1) match.calls.resize(1);
  for (std::size_t i = 0; i < match.calls.size(); ++i) {
    match.calls[i].id = streams_calls_ ? begun_[i].id : random_id("call_");
    reply.tool_calls.push_back(std::move(match.calls[i]));
  }
  earlier_calls_ += static_cast<int>(std::exchange(begun_, {}).size());
  if (!has_content_) held_space_.clear();
  has_call_ = skip_space_ = true;
  return streams_calls_ ? match.begun_size : match.size;
}

void ReplyParser::read_answer(bool last, Reply& reply) {
  std::string_view text = pending_;
  while (!ended()) {
    if (!skip_space_) held_space_ += text.substr(0, leading_space(text));
    text.remove_prefix(leading_space(text));
    if (text.empty()) break;
    if (format_.functions) {
      CallMatch match = match_calls(text, {*format_.functions, has_content_, has_call_, last}, values_);
      if (format_.single_call && match.begun.size() > 1) match.begun.resize(1);
      if (streams_calls_) add_deltas(match.begun, reply);
      if (match.undecided) break;
      values_.clear();
      if (const std::size_t size = add_calls(std::move(match), reply); size > 0) {
        text.remove_prefix(size);
        continue;
      }
    }
    const std::string_view plain = without_trailing_space(text.substr(0, next_possible_call(text)));
    add_content(plain, reply);
    text.remove_prefix(plain.size());
  }
  pending_.erase(0, pending_.size() - (ended() ? 0 : text.size()));
  if ((last || !format_.functions) && !skip_space_) reply.content += std::exchange(held_space_, "");
}

}  // namespace brinco::chat
