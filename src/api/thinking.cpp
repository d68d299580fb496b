#include "api/thinking.h"

#include "formats/names.h"

namespace brinco {
namespace {

constexpr const char* kThinkingEnds = "</think>";

bool ends_in(std::string_view text, std::string_view tag) { return trimmed(text).ends_with(tag); }

// Whether the prompt opens a block of thought, or tells a model that has such blocks to open one.
bool will_think(const Prompt& prompt, const Checkpoint& checkpoint) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return ends_in(*text, "<think>");
  if (std::holds_alternative<std::vector<Token>>(prompt)) return false;
  const Chat chat =
      std::holds_alternative<Chat>(prompt) ? std::get<Chat>(prompt) : Chat{std::get<std::vector<Message>>(prompt)};
  const std::string text = checkpoint.render(chat);
  if (ends_in(text, "<think>")) return true;
  const auto asked = chat.variables.find("enable_thinking");
  return asked != chat.variables.end() && asked->second == "true" && !ends_in(text, kThinkingEnds) &&
         checkpoint.encode_fragment(kThinkingEnds).size() == 1;
}

}  // namespace

void leave_room_to_think(Request& request, const Checkpoint& checkpoint) {
  const bool undecided = !request.json_schema.empty() && request.json_after.empty();
  if (undecided && will_think(request.prompt, checkpoint)) request.json_after = kThinkingEnds;
}

}  // namespace brinco
