#pragma once

#include <optional>
#include <string>

#include "service/order.h"
#include "service/wire.h"

namespace brinco::service {

// Makes one choice of a reply from the engine's chunks.
class Choice {
 public:
  // The order and the model must outlive it.
  Choice(const Order& order, const ServedModel& model, int index);

  // Before any chunk: the prompt, if the order asks for its echo.
  void echo(const std::vector<Logprobs>& prompt_logprobs);

  // Only until ended().
  void add(Chunk chunk);

  // Whether a single tool call has ended the choice. The engine does not know of it, and goes on.
  bool ended() const { return ended_; }

  // Cuts the result's reason and statistics to the chunks that were added.
  void finish(Result& result);

  // What it has made since the last call.
  Delta take();

  int tokens() const { return tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void add_text(std::string_view text, bool last);

  const Order& order_;
  const ServedModel& model_;
  const Order::Item& prompt_;
  ReplyParser parser_;
  bool starts_text_;  // so the engine drops the space before the first word
  Delta delta_;
  Stats seen_;   // as far as chunks tell
  int run_ = 0;  // guesses accepted in the latest round
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int calls_ = 0;
  int offset_ = 0;
  bool ended_ = false;
};

}  // namespace brinco::service
