// From the prompt flags to the engine's prompts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/options.h"

namespace brinco::cli {

struct PromptEntry {
  Prompt prompt;         // as written, before frame()
  std::string origin;    // what to name in an error, such as "--prompt" or "prompts.jsonl, line 3"
  std::string category;  // may be empty
};

// The prompts of a prompts file: JSON Lines, a JSON array, or one prompt a line. Never empty.
std::vector<PromptEntry> parse_prompts(std::string_view text, const std::string& file);

// The one or many prompts that the flags name. Needs no model, so call it before loading one.
std::vector<PromptEntry> read_prompts(const PromptFlags& flags);

// Text becomes a user's message unless --raw is given or the model has no template. --system opens any conversation
// that has no system message of its own. Throws where either would be lost.
Prompt frame(const PromptEntry& entry, const PromptFlags& flags, bool has_chat_template);

}  // namespace brinco::cli
