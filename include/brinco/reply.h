// Splitting a chat reply into reasoning, content and tool calls.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco {

// A piece of a call that is being written. The first piece of each call has its name and id.
struct ToolCallDelta {
  int index = 0;  // among the reply's calls
  std::string name;
  std::string id;
  std::string arguments;  // continues the call's earlier pieces
};

// A whole reply, or what one chunk adds to it.
struct Reply {
  std::string reasoning;             // without its markers
  std::string content;               // everything that is neither reasoning nor a well-formed call of a given tool
  std::vector<ToolCall> tool_calls;  // each has a random id
  std::vector<ToolCallDelta> call_deltas{};  // only after ReplyReader::stream_calls()

  bool empty() const { return reasoning.empty() && content.empty() && tool_calls.empty() && call_deltas.empty(); }
  void append(const Reply& more);
};

// Parses the chunks of one reply, in order. Engine::prepare makes one; copy it to parse several replies to the same
// request. It may outlive the engine. A reply to a text or token prompt is all content.
class ReplyReader {
 public:
  struct State;  // private to the library
  explicit ReplyReader(std::unique_ptr<State> state);
  ReplyReader(const ReplyReader& other);
  ReplyReader(ReplyReader&&) noexcept;
  ReplyReader& operator=(ReplyReader other) noexcept;
  ~ReplyReader();

  // Also report each call piece by piece, from the start of its arguments. A call that then breaks off does not become
  // content, since its pieces cannot be taken back. Call this before the first chunk.
  void stream_calls();

  // Returns what this chunk makes certain. Text that may belong to a marker or an unfinished call is held back.
  Reply read(const Chunk& chunk);

  // Returns what is still held back. Call it after the last chunk.
  Reply finish();

  // Whether the reply has opened its reasoning and not yet closed it.
  bool in_reasoning() const;

  // True after the first call when Request::parallel_tool_calls is false. Later chunks add nothing, so the caller may
  // cancel the stream.
  bool ended() const;

  // Special tokens are left out of Chunk::text, but some are markers, such as "</think>". Returns the marker that
  // read() would add to the text if `token` came next, or an empty string.
  std::string_view hidden_marker(Token token) const;

 private:
  std::unique_ptr<State> state_;
};

struct PreparedRequest {
  Request request;  // the prompt as tokens, and the schema that the tool choice and the reasoning call for
  ReplyReader reader;
};

}  // namespace brinco
