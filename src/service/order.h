// From the body of a call to what it asks for. The readers throw Refusal.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "service/reply_parser.h"
#include "service/served_model.h"
#include "service/service.h"

namespace brinco::service {

// A call that generates: `n` choices for each prompt.
struct Order {
  struct Item {
    std::vector<Token> tokens;
    std::string echo;  // the text that goes before each of its choices
  };

  bool chat = false;
  std::vector<Item> prompts;
  int n = 1;
  Request request;  // all but the prompt and the seed
  std::uint64_t seed = 0;
  bool seeded = false;         // by the call or the server's options
  bool negative_seed = false;  // as the call wrote it
  ReplyForm form{.reasoning = false};
  bool stream = false;
  bool stream_usage = false;
  bool token_details = false;
  bool show_reasoning = true;
  bool tokens_as_ids = false;                    // in logprobs
  std::map<std::string, std::string> spellings;  // of the fields of Request that the call names otherwise

  int choices() const { return static_cast<int>(prompts.size()) * n; }
  Request request_for(int choice) const;
};

Order read_order(bool chat, const Call& call, const ServedModel& model, const ServiceOptions& options);

struct Tokenized {
  std::vector<Token> tokens;
  bool with_pieces = false;   // llama.cpp's
  bool with_strings = false;  // vLLM's
};

Tokenized read_tokenize(std::string_view body, const ServedModel& model);
std::vector<Token> read_detokenize(std::string_view body, const ServedModel& model);

}  // namespace brinco::service
