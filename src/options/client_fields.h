// Reads the fields that clients of OpenAI, vLLM, llama.cpp, OpenRouter, Anthropic and Ollama send. The server's bodies
// and the lines of a prompts file both go through these functions. Whatever changes the output in those engines either
// takes effect, or throws FieldError under the name that the client used. Other fields are ignored.
#pragma once

#include <map>
#include <string>

#include "options/fields.h"
#include "options/option.h"

namespace brinco::options {

// Where the fields come from. A prompts file has every option of the table, and a route only those offered to clients.
enum class FieldSource { kPromptsFile, kChatRoute, kCompletionsRoute };

// From the names of options to the fields that set them, such as "structured_outputs.json" for "json_schema".
using Spellings = std::map<std::string, std::string>;

// Sets the options that the fields give, in any of their spellings. `request` holds the defaults.
Spellings set_from_fields(const Fields& fields, FieldSource source, Request& request);

// Refuses the fields that are not supported, unless they hold a value that changes nothing.
void refuse_unsupported_fields(const Fields& fields, FieldSource source);

// Adds the chat template's variables, as JSON, that fields outside "chat_template_kwargs" stand for: the switch and the
// effort of thinking, and how the prompt ends. Variables for thinking that are already there stay.
void add_template_variables(const Fields& fields, std::map<std::string, std::string>& variables);

}  // namespace brinco::options
