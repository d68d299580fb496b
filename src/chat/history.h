// Fits a conversation to a chat template. Clients resend their history, so a message that the template refuses would
// end the conversation for good, and one that it drops would mislead the model.
#pragma once

#include <functional>
#include <string>

#include "chat/dialect.h"

namespace brinco::chat {

inline constexpr char kProbeFunction[] = "brinco_probe";

// What a template can print. The defaults change no conversation.
struct TemplateTraits {
  bool prints_tools = true;
  bool prints_calls = true;
  bool prints_results = true;
  bool takes_any_id = true;  // Mistral's need nine letters or digits
  bool takes_parallel_calls = true;
  bool takes_system = true;
  bool takes_late_system = true;
  bool takes_repeated_roles = true;
  bool takes_user_after_result = true;
  bool takes_assistant_first = true;
  bool takes_empty_assistant = true;
  bool takes_no_user = true;
  std::string sample;  // a conversation with a call of kProbeFunction, or as much of it as the template prints
};

// Finds the traits by rendering small conversations. A template that fails on the simplest gets the defaults.
TemplateTraits probe_template(const std::function<std::string(const Chat&)>& render);

// Gives the roles "developer" and "function" their usual names, and mends the arguments of calls.
void clean_messages(std::vector<Message>& messages);

// Describes the tools in the first message, and moves calls and results into the text of the messages.
void inline_tools(Chat& chat, const CallForm& form);

// Changes only what the template would refuse or drop.
void fit_history(Chat& chat, const TemplateTraits& traits, const CallForm& form);

}  // namespace brinco::chat
