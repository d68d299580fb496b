// The JSON of responses, in OpenAI's format. All of it is valid UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "service/parsed_request.h"

namespace brinco::service {

// A position of a choice's text that has logprobs.
struct TokenScore {
  Token token = 0;
  std::optional<Logprobs> logprobs;  // a prompt's first token has none
  int offset = 0;                    // in characters
};

// What a choice has added since its last event, or all of it.
struct Delta {
  Reply parts;
  std::vector<TokenScore> scores;
  std::vector<Chunk> details;
  const char* finish_reason = nullptr;

  bool empty() const;
};

// Sums over all the choices of a call.
struct Totals {
  int prompt_tokens = 0;  // each prompt once
  int tokens = 0;
  int reasoning_tokens = 0;
  Stats stats;  // counts add up, and times are the longest
  std::string fallback;
};

// Writes the response to one request. The request and the model must outlive it.
class ResponseWriter {
 public:
  ResponseWriter(const ParsedRequest& parsed, const ServedModel& model, std::string model_name);

  const std::string& id() const { return id_; }

  // The body reads the choices and this writer until it is done.
  PiecewiseBody whole(std::span<const Delta> choices, const Totals& totals) const;

  // Server-sent events. The stream's last one with choices carries the totals.
  std::string role_event(int choice) const;
  std::string event(int choice, const Delta& delta, const Totals* totals) const;
  std::string closing_events(const Totals& totals) const;

 private:
  friend class ResponseJson;

  const ParsedRequest& parsed_;
  const ServedModel& model_;
  std::string model_name_;
  std::string id_;
  std::int64_t created_;
};

// A response with this body. As much of it as a small response has is formatted at once, and the rest is left to a host
// that takes pieces. For any other host it is all formatted, and added to `memory`, which throws RequestError.
Response make_response(PiecewiseBody body, bool takes_pieces, Reservation& memory);

// The end of a stream that has failed.
std::string error_events(const Response& error);

// The model's entry, alone or in a list.
std::string model_body(const ServedModel& model, const ServiceOptions& options, std::int64_t created, bool as_list);

// The body reads both arguments until it is done.
PiecewiseBody tokenize_body(const Tokenized& tokenized, const ServedModel& model);

// Adds the text and its JSON to `memory` before it makes them.
std::string detokenize_body(std::span<const Token> tokens, const ServedModel& model, Reservation& memory);

}  // namespace brinco::service
