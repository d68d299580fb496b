#pragma once

#include <optional>
#include <string>

#include "service/parsed_request.h"
#include "service/response_writer.h"

namespace brinco::service {

// Builds one choice of a response from the engine's chunks.
class Choice {
 public:
  // The request and the model must outlive it.
  Choice(const ParsedRequest& parsed, const ServedModel& model, int index);

  // Adds the prompt, if the request asks for an echo. Call it before any chunk.
  void echo(const std::vector<Logprobs>& prompt_logprobs);

  // Must not be called once ended() is true.
  void add(Chunk chunk);

  // Whether a single tool call has ended the choice. The engine does not know, and must be cancelled.
  bool ended() const { return reader_.ended(); }

  // If the choice ended early, corrects the result's finish reason and statistics to match the chunks that were added.
  void finish(Result& result);

  // Returns what was added since the last call.
  Delta take();

  int tokens() const { return tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void add_parts(Reply parts);
  void count(const Chunk& chunk);

  const ParsedRequest& parsed_;
  const ServedModel& model_;
  const EncodedPrompt& prompt_;
  ReplyReader reader_;
  bool starts_text_;  // the engine drops the space before the first word of an encoder-decoder model's reply
  Delta delta_;
  Stats seen_;  // computed from the chunks
  int accepted_in_round_ = 0;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int calls_ = 0;
  int offset_ = 0;  // in characters
};

}  // namespace brinco::service
