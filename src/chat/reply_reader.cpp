#include "chat/reply_reader.h"

#include <utility>

namespace brinco {

void Reply::append(const Reply& more) {
  reasoning += more.reasoning;
  content += more.content;
  tool_calls.insert(tool_calls.end(), more.tool_calls.begin(), more.tool_calls.end());
  call_deltas.insert(call_deltas.end(), more.call_deltas.begin(), more.call_deltas.end());
}

ReplyReader::ReplyReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
ReplyReader::ReplyReader(const ReplyReader& other) : state_(std::make_unique<State>(*other.state_)) {}
ReplyReader::ReplyReader(ReplyReader&&) noexcept = default;
ReplyReader::~ReplyReader() = default;

ReplyReader& ReplyReader::operator=(ReplyReader other) noexcept {
  state_.swap(other.state_);
  return *this;
}

void ReplyReader::stream_calls() { state_->parser.stream_calls(); }

Reply ReplyReader::read(const Chunk& chunk) {
  const std::string_view marker = hidden_marker(chunk.token);
  Reply reply = state_->parser.push(chunk.text, false);
  if (!marker.empty()) reply.append(state_->parser.push_marker(marker));
  return reply;
}

Reply ReplyReader::finish() { return state_->parser.push("", true); }

bool ReplyReader::in_reasoning() const { return state_->parser.reasoning(); }

bool ReplyReader::ended() const { return state_->parser.ended(); }

std::string_view ReplyReader::hidden_marker(Token token) const {
  const auto found = state_->hidden_markers.find(token);
  if (found == state_->hidden_markers.end() || !state_->parser.expects(found->second)) return {};
  return found->second;
}

}  // namespace brinco
