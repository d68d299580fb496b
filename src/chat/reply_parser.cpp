#include "chat/reply_parser.h"

#include <utility>

#include "chat/whitespace.h"

namespace brinco::chat {

ReplyParser::ReplyParser(ReplyFormat format)
    : format_(std::move(format)), stage_(format_.reasoning ? Stage::kOpening : Stage::kAnswer) {
  if (format_.reasoning && format_.reasoning_opened) pending_ = dialect().reasoning_open;
}

bool ReplyParser::expects(std::string_view marker) const {
  if (marker == dialect().reasoning_open) return stage_ == Stage::kOpening && !format_.reasoning_opened;
  if (marker == dialect().reasoning_close)
    return stage_ == Stage::kReasoning || (stage_ == Stage::kOpening && format_.reasoning_opened);
  return !format_.tools.empty() && (marker == dialect().call_open || marker == dialect().call_close);
}

Reply ReplyParser::push(std::string_view text, bool last) {
  Reply reply;
  pending_ += text;
  if (stage_ == Stage::kOpening) read_opening(last);
  if (stage_ == Stage::kReasoning) read_reasoning(last, reply);
  if (stage_ == Stage::kAnswer) read_answer(last, reply);
  return reply;
}

void ReplyParser::read_opening(bool last) {
  const std::size_t start = leading_space(pending_);
  const std::string_view text = std::string_view(pending_).substr(start);
  if (text.starts_with(dialect().reasoning_open)) {
    pending_.erase(0, start + dialect().reasoning_open.size());
    stage_ = Stage::kReasoning;
    skip_space_ = true;
  } else if (last || !dialect().reasoning_open.starts_with(text)) {
    stage_ = Stage::kAnswer;
  }
}

void ReplyParser::read_reasoning(bool last, Reply& reply) {
  if (skip_space_) pending_.erase(0, leading_space(pending_));
  if (pending_.empty()) return;
  const std::string_view text = pending_;
  const std::size_t close = text.find(dialect().reasoning_close);
  std::size_t end = close;
  if (close == std::string_view::npos && !last) {
    // Hold back what may be the start of the closing marker.
    const std::size_t start = text.rfind(dialect().reasoning_close.front());
    if (start != std::string_view::npos && dialect().reasoning_close.starts_with(text.substr(start))) end = start;
  }
  reply.reasoning = without_trailing_space(text.substr(0, end));
  skip_space_ = close != std::string_view::npos;
  if (skip_space_) stage_ = Stage::kAnswer;
  pending_.erase(0, skip_space_ ? close + dialect().reasoning_close.size() : reply.reasoning.size());
}

void ReplyParser::add_content(std::string_view text, Reply& reply) {
  reply.content += std::exchange(held_space_, "");
  reply.content += text;
  has_content_ = true;
  skip_space_ = false;
}

void ReplyParser::read_answer(bool last, Reply& reply) {
  std::string_view text = pending_;
  while (!ended()) {
    if (!skip_space_) held_space_ += text.substr(0, leading_space(text));
    text.remove_prefix(leading_space(text));
    if (text.empty()) break;
    const CallContext context{format_.tools, has_content_, has_call_, last};
    const CallMatch match = format_.tools.empty() ? CallMatch() : dialect().match_calls(text, dialect(), context);
    if (!match.calls.empty()) {
      reply.tool_calls.insert(reply.tool_calls.end(), match.calls.begin(), match.calls.end());
      if (format_.single_call) reply.tool_calls.resize(1);
      if (!has_content_) held_space_.clear();
      text.remove_prefix(match.size);
      has_call_ = skip_space_ = true;
      continue;
    }
    if (match.undecided) break;
    const std::size_t next_possible_call = text.find_first_of(dialect().call_starts, 1);
    const std::string_view plain = without_trailing_space(text.substr(0, next_possible_call));
    add_content(plain, reply);
    text.remove_prefix(plain.size());
  }
  pending_ = ended() ? "" : std::string(text);
  if ((last || format_.tools.empty()) && !skip_space_) reply.content += std::exchange(held_space_, "");
}

}  // namespace brinco::chat
