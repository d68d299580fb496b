// Reads the bodies of calls in OpenAI's format. The readers throw RequestError or FieldError.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "service/served_model.h"
#include "service/service.h"

namespace brinco::service {

struct EncodedPrompt {
  std::vector<Token> tokens;
  ReplyReader reader;  // each of the prompt's choices takes a copy
  std::string echo{};  // the text that goes before each of its choices
};

// A call that generates `n` choices for each prompt.
struct ParsedRequest {
  bool chat = false;
  std::vector<EncodedPrompt> prompts;
  int n = 1;
  Request request;             // without the prompt; its seed is set only if the call or the server's flags gave one
  std::uint64_t seed = 0;      // that seed, or a random one
  bool negative_seed = false;  // the call wrote it as a negative number, so the response does too
  bool stream = false;
  bool stream_usage = false;
  bool token_details = false;
  bool show_reasoning = true;
  bool tokens_as_ids = false;                    // in logprobs
  std::map<std::string, std::string> spellings;  // from fields of Request to the call's names for them

  int choices() const { return static_cast<int>(prompts.size()) * n; }
  Request request_for(int choice) const;

  // The call's name for a field of Request, for errors.
  std::string spelling(const std::string& field) const;
};

// `json` is the call's parsed body.
ParsedRequest parse_request(bool chat, const nlohmann::ordered_json& json, const Call& call, const ServedModel& model,
                            const ServiceOptions& options);

struct Tokenized {
  std::vector<Token> tokens;
  bool with_pieces = false;   // llama.cpp's option
  bool with_strings = false;  // vLLM's option
};

Tokenized read_tokenize(const nlohmann::ordered_json& json, const ServedModel& model);
std::vector<Token> read_detokenize(const nlohmann::ordered_json& json, const ServedModel& model);

}  // namespace brinco::service
