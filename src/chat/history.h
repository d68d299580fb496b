// Fits a conversation to a chat template. Clients resend their history, so a message that the template refuses would
// end the conversation for good, and one that it drops would mislead the model.
#pragma once

#include "chat/dialect.h"
#include "chat/template_traits.h"

namespace brinco::chat {

// Gives the roles "developer" and "function" their usual names, and mends the JSON of tools and calls that no template
// could print.
void clean_chat(Chat& chat);

// Describes the tools in the first message, and moves calls and results into the text of the messages.
void inline_tools(Chat& chat, const CallForm& form);

// Changes only what the template would refuse or drop.
void fit_history(Chat& chat, const TemplateTraits& traits, const Dialect& dialect);

}  // namespace brinco::chat
