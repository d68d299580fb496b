// The JSON that goes back. All of it is valid UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "service/order.h"

namespace brinco::service {

// A position of a choice's text that has logprobs.
struct Scored {
  Token token = 0;
  std::optional<Logprobs> logprobs;  // a prompt's first token has none
  int offset = 0;                    // in characters
};

// What a choice has added since its last event, or all of it.
struct Delta {
  ReplyParts parts;
  int earlier_calls = 0;
  std::vector<Scored> scored;
  std::vector<Chunk> details;
  const char* finish_reason = nullptr;

  bool empty() const;
};

// Of all the choices of a call.
struct Totals {
  int prompt_tokens = 0;  // each prompt once
  int tokens = 0;
  int reasoning_tokens = 0;
  Stats stats;  // counts add up, and times are the longest
  std::string fallback;
};

// Writes the answer to one order. Both must outlive it.
class Wire {
 public:
  Wire(const Order& order, const ServedModel& model, std::string model_name);

  const std::string& id() const { return id_; }

  std::string whole(std::span<const Delta> choices, const Totals& totals) const;

  // Server-sent events. The stream's last one with choices carries the totals.
  std::string role_event(int choice) const;
  std::string event(int choice, const Delta& delta, const Totals* totals) const;
  std::string closing_events(const Totals& totals) const;

 private:
  friend class Writer;

  const Order& order_;
  const ServedModel& model_;
  std::string model_name_;
  std::string id_;
  std::int64_t created_;
};

// The end of a stream that has failed.
std::string error_events(const Response& error);

// `prefix` and 24 random letters and digits.
std::string random_id(const char* prefix);

// One model, or a list of it.
std::string model_body(const ServedModel& model, const ServiceOptions& options, std::int64_t created, bool as_list);

std::string tokenize_body(const Tokenized& tokenized, const ServedModel& model);
std::string detokenize_body(const std::string& text);

}  // namespace brinco::service
