// Turns a conversation into a model's prompt, byte for byte as transformers' apply_chat_template() does.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco {

// Immutable, so any number of threads may render at once. A template with a syntax error or an unsupported feature can
// still be constructed, so that raw prompts work. render() then throws, naming the file and line.
class ChatTemplate {
 public:
  // Maps a variable's name, such as "bos_token", to its text.
  using SpecialTokens = std::map<std::string, std::string>;

  // The template of a Hugging Face model folder, or nullopt if it has none. Throws if a file cannot be read, is not
  // valid JSON, or holds a template or special token of the wrong type.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder);

  // The special tokens of a Hugging Face model folder, whether or not it has a usable template.
  static SpecialTokens load_special_tokens(const std::filesystem::path& folder);

  // Reads a template that the user named. Unlike load(), it throws at once for a file that is not a valid template.
  static std::string read_source(const std::filesystem::path& file);

  // `origin` names the source in errors.
  ChatTemplate(std::string_view source, const std::string& origin, SpecialTokens special_tokens = {});

  // Adds or replaces the template of that name. Call it only before the object is shared between threads.
  void add(const std::string& name, std::string_view source, const std::string& origin);

  // The prompt for the assistant's next turn. It already contains BOS if the model needs that, so tokenise it without
  // adding special tokens. Throws InvalidArgument if a JSON field of `chat` is invalid.
  std::string render(const Chat& chat) const;

  // `variables` is an object with "messages", and whatever else the template reads, such as "tools" and
  // "enable_thinking". "add_generation_prompt" is true unless given. With tools, a template named "tool_use" is
  // preferred to "default".
  std::string render(const nlohmann::ordered_json& variables) const;

 private:
  struct Program;

  ChatTemplate() = default;
  void add_files(const std::filesystem::path& folder);
  void add_field(const nlohmann::json& field);

  std::string origin_;
  std::map<std::string, std::shared_ptr<const Program>> programs_;
  SpecialTokens special_tokens_;
};

}  // namespace brinco
