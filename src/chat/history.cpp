#include "chat/history.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "chat/arguments.h"
#include "chat/harmony.h"

namespace brinco::chat {
namespace {

using Messages = std::vector<Message>;

bool is_result(const Message& message) { return message.role == "tool" || message.role == "ipython"; }

void append_paragraph(std::string& text, const std::string& more, const char* separator = "\n\n") {
  if (!text.empty() && !more.empty()) text += separator;
  text += more;
}

void inline_calls(Messages& messages, const CallForm& form) {
  for (Message& message : messages) {
    append_paragraph(message.content, write_calls(form, std::exchange(message.tool_calls, {})), "\n");
  }
}

Message result_as_text(const Message& result) {
  return {"user", "<tool_response>\n" + result.content + "\n</tool_response>"};
}

// Consecutive results share a message.
void inline_results(Messages& messages) {
  bool after_result = false;
  for (Message& message : std::exchange(messages, {})) {
    const bool result = is_result(message);
    if (result) message = result_as_text(message);
    if (result && after_result) {
      append_paragraph(messages.back().content, message.content, "\n");
    } else {
      messages.push_back(std::move(message));
    }
    after_result = result;
  }
}

// A result that answers no call of the message before it becomes the user's text, after the other results.
void pair_results(Messages& messages) {
  std::vector<std::string> unanswered;
  Messages unpaired;
  const auto add_unpaired = [&] { std::ranges::move(std::exchange(unpaired, {}), std::back_inserter(messages)); };
  for (Message& message : std::exchange(messages, {})) {
    if (is_result(message)) {
      const auto id = std::ranges::find_if(unanswered, [&](const std::string& one) {
        return one == message.tool_call_id || one.empty() || message.tool_call_id.empty();
      });
      if (id == unanswered.end()) {
        unpaired.push_back(result_as_text(message));
        continue;
      }
      message.tool_call_id = *id;
      unanswered.erase(id);
    } else {
      add_unpaired();
      unanswered.clear();
      for (const ToolCall& call : message.tool_calls) unanswered.push_back(call.id);
    }
    messages.push_back(std::move(message));
  }
  add_unpaired();
}

void move_text_of_calls_to_reasoning(Messages& messages) {
  for (Message& message : messages) {
    if (!message.tool_calls.empty()) append_paragraph(message.reasoning_content, std::exchange(message.content, ""));
  }
}

void move_reasoning_to_content(Messages& messages, const ReasoningMarkers& markers) {
  for (Message& message : messages) {
    if (message.reasoning_content.empty()) continue;
    message.content.insert(0, cat(markers.open, std::exchange(message.reasoning_content, ""), markers.close));
  }
}

// The same id always gives the same short one, so a call stays paired with its result, and the prompt's prefix stays
// cached from turn to turn.
std::string short_id(const std::string& id) {
  constexpr std::size_t kSize = 9;
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  if (id.size() == kSize) return id;
  std::uint64_t hash = 0;
  for (const unsigned char byte : id) hash = mix(hash, byte);
  std::string result;
  for (; result.size() < kSize; hash /= kLetters.size()) result += kLetters[hash % kLetters.size()];
  return result;
}

// A result without an id answers the earliest call that has had no result.
void shorten_ids(Messages& messages) {
  std::deque<std::string> unanswered;
  int calls = 0;
  for (Message& message : messages) {
    if (!message.tool_calls.empty()) unanswered.clear();
    for (ToolCall& call : message.tool_calls) {
      call.id = short_id(call.id.empty() ? cat('#', calls++) : call.id);
      unanswered.push_back(call.id);
    }
    if (!is_result(message)) continue;
    std::string& id = message.tool_call_id;
    id = id.empty() && !unanswered.empty() ? unanswered.front() : short_id(id);
    if (const auto found = std::ranges::find(unanswered, id); found != unanswered.end()) unanswered.erase(found);
  }
}

// Gives each call a message of its own, followed by its result.
void split_parallel_calls(Messages& messages) {
  Messages given = std::exchange(messages, {});
  for (auto next = given.begin(); next != given.end();) {
    Message message = std::move(*next++);
    if (message.tool_calls.size() < 2) {
      messages.push_back(std::move(message));
      continue;
    }
    const auto results_end = std::find_if_not(next, given.end(), is_result);
    for (ToolCall& call : std::exchange(message.tool_calls, {})) {
      const auto result = std::find_if(next, results_end, [&](const Message& one) {
        return one.tool_call_id == call.id || one.tool_call_id.empty() || call.id.empty();
      });
      messages.push_back(std::exchange(message, {"assistant", ""}));
      messages.back().tool_calls = {std::move(call)};
      if (result == results_end) continue;
      std::iter_swap(next, result);
      messages.push_back(std::move(*next++));
    }
  }
}

// Leading system messages become one. A system message that the template has no place for becomes the user's.
void place_system_messages(Messages& messages, const TemplateTraits& traits) {
  if (traits.takes_system && traits.takes_late_system) return;
  for (Message& message : std::exchange(messages, {})) {
    if (message.role == "system" && messages.size() == 1 && messages[0].role == "system") {
      append_paragraph(messages[0].content, message.content);
      continue;
    }
    if (message.role == "system" && !(messages.empty() && traits.takes_system)) message.role = "user";
    messages.push_back(std::move(message));
  }
}

void merge_repeated_roles(Messages& messages) {
  for (Message& message : std::exchange(messages, {})) {
    if (messages.empty() || messages.back().role != message.role || is_result(message)) {
      messages.push_back(std::move(message));
      continue;
    }
    Message& merged = messages.back();
    append_paragraph(merged.content, message.content);
    append_paragraph(merged.reasoning_content, message.reasoning_content);
    merged.tool_calls.insert(merged.tool_calls.end(), message.tool_calls.begin(), message.tool_calls.end());
  }
}

// Mistral's templates leave calls and results out when they check that roles alternate. So they need an answer between
// a round of calls and the user's next message, and refuse two answers with only such a round between them.
void alternate_around_calls(Messages& messages) {
  std::optional<std::size_t> last_turn;  // the last message that the template counts
  for (Message& message : std::exchange(messages, {})) {
    const bool counts = message.role == "user" || (message.role == "assistant" && message.tool_calls.empty());
    if (counts && last_turn && messages[*last_turn].role == message.role) {
      messages.push_back(message.role == "user" ? Message{"assistant", "Done."} : Message{"user", "Continue."});
    }
    if (counts) last_turn = messages.size();
    messages.push_back(std::move(message));
  }
}

// Clients that trim a long history may cut off the user's first message, or all of them.
void supply_user_message(Chat& chat, const TemplateTraits& traits) {
  Messages& messages = chat.messages;
  const auto first = std::ranges::find_if(messages, [](const Message& one) { return one.role != "system"; });
  const bool has_user = std::ranges::find(messages, "user", &Message::role) != messages.end();
  const bool user_must_start = !traits.takes_assistant_first || (!traits.takes_call_first && !chat.tools.empty());
  const bool starts_badly = user_must_start && first != messages.end() && first->role != "user";
  if (starts_badly || messages.empty() || (!has_user && !traits.takes_no_user))
    messages.insert(first, {"user", "Continue."});
}

}  // namespace

void clean_chat(Chat& chat) {
  for (std::string& tool : chat.tools) quote_huge_integers(tool);
  for (Message& message : chat.messages) {
    if (message.role == "developer") message.role = "system";
    if (message.role == "function") message.role = "tool";
    for (ToolCall& call : message.tool_calls) call.arguments = mend_arguments(call.arguments);
  }
}

void inline_tools(Chat& chat, const CallForm& form) {
  inline_calls(chat.messages, form);
  inline_results(chat.messages);
  if (chat.tools.empty() || chat.messages.empty()) return;
  std::string guide = "These tools are at hand, one a line:\n<tools>\n";
  for (const std::string& tool : std::exchange(chat.tools, {})) guide += tool + "\n";
  const std::string arguments =
      form.syntax == &kJsonArguments ? "<a JSON object>" : form.syntax->write(R"({"<parameter>": "<its value>"})");
  std::string example = call_prefix(form, "<its name>") + arguments + call_suffix(form);
  if (const std::size_t at = example.find("\"<its name>\""); at != std::string::npos) {
    example.replace(at, std::string_view("\"<its name>\"").size(), "<its name>");
  }
  chat.messages.front().content.insert(0, cat(guide, "</tools>\nTo use one, write:\n", example, "\n\n"));
}

void fit_history(Chat& chat, const TemplateTraits& traits, const Dialect& dialect) {
  Messages& messages = chat.messages;
  if (messages.empty()) return;
  if (dialect.harmony) harmony::fit_chat(chat);
  if (!traits.takes_tool_without_description) std::ranges::for_each(chat.tools, supply_description);
  if (!traits.prints_calls) inline_calls(messages, dialect.calls);
  if (!traits.prints_results) inline_results(messages);
  if (!traits.takes_result_without_call) pair_results(messages);
  const ReasoningMarkers& markers = dialect.reasoning;
  if (traits.prints_reasoning) {
    if (!traits.takes_text_with_call) move_text_of_calls_to_reasoning(messages);
  } else if (markers.in_content && traits.sample.find(markers.close) != std::string::npos) {
    move_reasoning_to_content(messages, markers);
  }
  if (!traits.takes_empty_assistant) {
    std::erase_if(messages, [](const Message& one) {
      return one.role == "assistant" && one.content.empty() && one.tool_calls.empty();
    });
  }
  place_system_messages(messages, traits);
  supply_user_message(chat, traits);
  if (!traits.takes_repeated_roles) merge_repeated_roles(messages);
  if (!traits.takes_user_after_result) alternate_around_calls(messages);
  if (!traits.takes_parallel_calls) split_parallel_calls(messages);
  if (!traits.takes_any_id) shorten_ids(messages);
}

}  // namespace brinco::chat
