#pragma once

#include <string>

#include "brinco/engine.h"
#include "service/fields.h"
#include "service/memory_budget.h"

namespace brinco::service {

// A call's parsed body. Each step of reading it is added to `memory` before it is taken. Throws RequestError.
class RequestBody {
 public:
  // The text must be a JSON object. Half of a surrogate pair is read as U+FFFD.
  RequestBody(std::string text, Reservation& memory);
  RequestBody(const RequestBody&) = delete;
  RequestBody& operator=(const RequestBody&) = delete;
  ~RequestBody() { clear_without_allocating(json_); }

  const Json& json() const { return json_; }

  // Refuses a prompt that is far longer than the context, in a time that depends on the context and not on the prompt.
  // A prompt that is only somewhat too long passes, and is refused with its exact length once it is tokenised.
  void refuse_overlong_prompt(bool chat, const Engine& engine) const;

  // Reserves what it takes to render and tokenise the body's texts.
  void reserve_for_tokenizing(Reservation& memory) const;

 private:
  Json json_;
};

}  // namespace brinco::service
