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

  // Whether an end token or a single tool call has ended the choice. The engine knows of neither, and goes on.
  bool ended() const { return ended_; }

  // Cuts the result's reason and statistics to the chunks that were added.
  void finish(Result& result);

  // What it has made since the last call.
  Delta take();

  int tokens() const { return tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void add_text(std::string_view text, bool last);
  std::string held_text() const;

  const Order& order_;
  const ServedModel& model_;
  const Order::Item& prompt_;
  ReplyParser parser_;
  bool starts_text_;  // so the engine drops the space before the first word
  Delta delta_;
  std::string bytes_;         // of the tokens
  std::size_t released_ = 0;  // bytes of text that the engine has made of them
  Stats seen_;                // as far as chunks tell
  int run_ = 0;               // guesses accepted in the latest round
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int calls_ = 0;
  int offset_ = 0;
  bool ended_ = false;
};

}  // namespace brinco::service
