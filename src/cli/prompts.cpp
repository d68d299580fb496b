#include "cli/prompts.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "cli/text_input.h"
#include "formats/json.h"

namespace brinco::cli {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxPrompts = 1'000'000;

// Calls visit(line, number) for each line that is not blank. A line ends with LF, CRLF or CR.
template <typename Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
    if (line.starts_with("\uFEFF")) line.remove_prefix(3);  // left by joining files
    if (!trim(line).empty()) visit(line, number);
  }
}

// Whether `text` starts with `bracket` and then one of `next`. Prompts such as "[INST] Hello" do not.
bool opens(std::string_view text, char bracket, std::string_view next) {
  text = trim(text);
  if (!text.starts_with(bracket)) return false;
  text = trim(text.substr(1));
  return !text.empty() && next.find(text.front()) != std::string_view::npos;
}

// One object makes the whole file JSON Lines, so that a damaged first line is an error and not a prompt. A .txt file
// may quote JSON further down.
bool is_json_lines(std::string_view text, std::string_view file) {
  if (file.ends_with(".jsonl") || file.ends_with(".ndjson") || file.ends_with(".json")) return true;
  if (file.ends_with(".txt")) return opens(text, '{', "\"");
  bool found = false;
  for_each_line(text, [&](std::string_view line, std::size_t) { found = found || opens(line, '{', "\""); });
  return found;
}

std::string string_field(const json& object, const char* key, const std::string& origin) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) fail(origin, ": \"", key, "\" must be a string");
  return found->get<std::string>();
}

std::vector<Message> to_messages(const json& list, const std::string& origin) {
  if (!list.is_array() || list.empty()) fail(origin, ": \"messages\" must be a list of one message or more");
  std::vector<Message> messages;
  for (const json& item : list) {
    const std::string place = cat(origin, ", message ", messages.size() + 1);
    std::string role = string_field(item, "role", place);
    std::string content = string_field(item, "content", place);
    messages.push_back({std::move(role), std::move(content)});
  }
  return messages;
}

Prompt to_prompt(const json& value, const std::string& origin) {
  if (value.is_string()) return value.get<std::string>();
  const auto is_id = [](const json& id) {
    return id.is_number_unsigned() && id.get<std::uint64_t>() <= std::numeric_limits<Token>::max();
  };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_id)) {
    fail(origin, ": \"prompt\" must be a string or a list of token ids");
  }
  return value.get<std::vector<Token>>();
}

PromptEntry to_entry(const json& value, const std::string& origin) {
  if (value.is_string()) return {value.get<std::string>(), origin, ""};
  const auto has = [&](const char* key) { return value.contains(key) && !value[key].is_null(); };
  if (has("prompt") == has("messages")) fail(origin, R"(: expected an object with either "prompt" or "messages")");
  PromptEntry entry;
  entry.origin = origin;
  entry.prompt = has("prompt") ? to_prompt(value["prompt"], origin) : to_messages(value["messages"], origin);
  if (has("category")) entry.category = string_field(value, "category", origin);
  return entry;
}

json parse_line(std::string_view line, const std::string& origin) {
  try {
    return parse_json(line, origin);
  } catch (const Error& error) {
    // The parser saw one line, so its own count would contradict the origin's.
    constexpr std::string_view kOwnCount = "line 1, ";
    std::string message = error.what();
    if (const auto at = message.find(kOwnCount, origin.size()); at != std::string::npos) {
      message.erase(at, kOwnCount.size());
    }
    throw Error(message);
  }
}

}  // namespace

std::vector<PromptEntry> parse_prompts(std::string_view text, const std::string& file) {
  if (text.find('\0') != std::string_view::npos) fail(file, ": holds NUL bytes; save it as UTF-8 text");
  std::vector<PromptEntry> entries;
  const auto add = [&](PromptEntry entry) {
    if (entries.size() == kMaxPrompts) fail(file, ": more than the limit of ", kMaxPrompts, " prompts");
    entries.push_back(std::move(entry));
  };
  if (opens(text, '[', "{\"]")) {
    for (const json& item : parse_json(text, file)) add(to_entry(item, cat(file, ", item ", entries.size() + 1)));
  } else if (opens(text, '{', "\"") && trim(trim(text).substr(0, trim(text).find('\n'))) == "{") {
    add(to_entry(parse_json(text, file), file));  // one object, laid out over several lines
  } else {
    const bool json_lines = is_json_lines(text, file);
    for_each_line(text, [&](std::string_view line, std::size_t number) {
      const std::string origin = cat(file, ", line ", number);
      add(to_entry(json_lines ? parse_line(line, origin) : json(line), origin));
    });
  }
  if (entries.empty()) fail(file, ": holds no prompts");
  return entries;
}

std::vector<PromptEntry> read_prompts(const PromptFlags& flags) {
  if (flags.prompts) return parse_prompts(read_text(*flags.prompts), input_name(*flags.prompts));
  if (flags.text) return {{*flags.text, "--prompt", ""}};
  const std::string path = flags.file.value_or("-");
  const std::string text = read_text(path);
  if (text.empty()) fail(input_name(path), ": empty, so there is no prompt");
  return {{text, input_name(path), ""}};
}

Prompt frame(const PromptEntry& entry, const PromptFlags& flags, bool has_chat_template) {
  if (flags.system && !has_chat_template) fail("--system: the model has no chat template");
  std::vector<Message> messages;
  if (const auto* given = std::get_if<std::vector<Message>>(&entry.prompt)) {
    if (flags.raw) throw UsageError(cat("--raw: ", entry.origin, " holds messages, which need the chat template"));
    if (!has_chat_template) fail(entry.origin, ": messages need a chat template, and the model has none");
    messages = *given;
  } else if (const auto* text = std::get_if<std::string>(&entry.prompt); text && has_chat_template && !flags.raw) {
    messages.push_back({"user", *text});
  } else {
    if (flags.system) throw UsageError(cat("--system: ", entry.origin, " holds token ids, which are sent as they are"));
    return entry.prompt;
  }
  if (flags.system && messages.front().role != "system") messages.insert(messages.begin(), {"system", *flags.system});
  return messages;
}

}  // namespace brinco::cli
