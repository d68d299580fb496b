// Turns tools and a tool choice into a constraint on the reply.
#pragma once

#include <span>

#include "chat/dialect.h"
#include "chat/tools.h"
#include "schema/reply_rules.h"

namespace brinco::chat {

enum class CallDemand {
  kOptional,         // any text, in which only the calls of strict functions are constrained
  kInsteadOfSchema,  // either calls, or a value of the request's schema
  kRequired,
};

// The rules that make calls meet their functions' parameters, in the form that the model was trained on. They have no
// triggers if nothing is constrained. With `single`, the reply may make only one call. Throws InvalidArgument for a
// parameter that the form cannot spell.
schema::ReplyRules call_rules(const Dialect& dialect, std::span<const Function> functions, CallDemand demand,
                              bool single);

}  // namespace brinco::chat
