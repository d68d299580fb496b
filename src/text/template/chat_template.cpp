#include "text/template/chat_template.h"

#include <limits>

#include "base/fail.h"
#include "base/file.h"
#include "base/strings.h"
#include "formats/json.h"
#include "formats/names.h"
#include "text/template/strings.h"
#include "text/template/syntax.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;
using jinja::Entries;
using jinja::Kind;
using jinja::Value;
using Json = nlohmann::ordered_json;

// A broken link counts, so that a damaged download is an error and not a model without a template.
bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

void add_token(const std::string& name, const nlohmann::json& value, const fs::path& file,
               ChatTemplate::SpecialTokens& tokens) {
  const nlohmann::json& text = value.contains("content") ? value["content"] : value;
  if (text.is_string()) {
    tokens[name] = text.get<std::string>();
  } else if (value.is_null()) {
    tokens.erase(name);
  } else {
    fail(file.string(), ": ", name, " must be a string or an object with \"content\"");
  }
}

void add_tokens(const nlohmann::json& config, const fs::path& file, ChatTemplate::SpecialTokens& tokens) {
  for (const auto& [name, value] : config.items()) {
    const bool standard = std::string_view(" bos_token eos_token unk_token sep_token pad_token cls_token mask_token ")
                              .find(" " + name + " ") != std::string_view::npos;
    const bool looks_like_token = name.ends_with("_token") && (value.is_string() || value.contains("content"));
    if (standard || looks_like_token) add_token(name, value, file, tokens);
  }
  for (const char* group : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (!config.contains(group) || !config[group].is_object()) continue;
    for (const auto& [name, value] : config[group].items()) add_token(name, value, file, tokens);
  }
}

Value to_string_value(const std::string& text) {
  if (!is_utf8(text)) fail("not valid UTF-8");
  return Value::string(text);
}

Value to_value(const Json& json, int& depth) {
  const jinja::Nesting level(depth, kMaxJsonDepth);
  if (json.is_null()) return {};
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_string()) return to_string_value(json.get_ref<const std::string&>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    fail("integers beyond 64 bits are not supported");
  }
  if (json.is_number()) return Value::integer(json.get<std::int64_t>());
  if (json.is_array()) {
    jinja::Items items;
    for (const Json& item : json) items.push_back(to_value(item, depth));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) fail("not a JSON value");
  Entries entries;
  for (const auto& [key, value] : json.items()) entries.emplace_back(to_string_value(key), to_value(value, depth));
  return Value::dict(std::move(entries));
}

// transformers drops a message's null fields, and offers its reasoning under the two names that templates read.
Value prepare_message(const Value& message) {
  Entries fields = message.entries();
  std::erase_if(fields, [](const auto& field) { return field.second.is(Kind::kNone); });
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* reasoning = jinja::find_entry(fields, name);
    if (!reasoning) continue;
    Entries aliased = {{Value::string("thinking"), *reasoning}};
    for (const auto& [key, value] : fields) jinja::set_entry(aliased, key, value);
    jinja::set_entry(aliased, Value::string("reasoning_content"), *reasoning);
    return Value::dict(std::move(aliased));
  }
  return Value::dict(std::move(fields));
}

Value prepare_variable(const std::string& name, const Json& json) {
  int depth = 0;
  Value value = to_value(json, depth);
  const bool is_object_list = (name == "tools" || name == "documents") && !value.is(Kind::kNone);
  if (name != "messages" && !is_object_list) return value;
  jinja::Items items = value.items();
  for (Value& item : items) {
    if (!item.is(Kind::kDict)) item.reject("a list of objects");
    if (!is_object_list) item = prepare_message(item);
  }
  return Value::list(std::move(items));
}

// A later entry overrides an earlier one of the same name.
Entries prepare_variables(const Json& variables, const ChatTemplate::SpecialTokens& special_tokens) {
  if (!variables.contains("messages") || variables["messages"].empty()) {
    throw InvalidArgument("messages", "a conversation needs at least one message");
  }
  Entries entries = {{Value::string("tools"), Value()},
                     {Value::string("documents"), Value()},
                     {Value::string("add_generation_prompt"), Value::boolean(true)}};
  const auto add = [&entries](const std::string& name, const Json& json) {
    try {
      entries.emplace_back(Value::string(name), prepare_variable(name, json));
    } catch (const Error& error) {
      if (name == "messages" || name == "tools") throw InvalidArgument(name, error.what());
      throw InvalidArgument("variables", cat(excerpt(name), ": ", error.what()));
    }
  };
  for (const auto& [name, text] : special_tokens) add(name, text);
  for (const auto& [name, json] : variables.items()) add(name, json);
  return entries;
}

// Parses the JSON text in a field of Chat. `place` says where in the field it is, for errors.
Json parse_field(const char* field, const std::string& place, const std::string& text, bool must_be_object) {
  try {
    Json json = parse_ordered_json(text, place);
    if (must_be_object && !json.is_object()) fail(place, ": expected a JSON object, found ", json.type_name());
    return json;
  } catch (const Error& error) {
    throw InvalidArgument(field, error.what());
  }
}

// In OpenAI's layout, but with arguments as an object, which is what templates expect.
Json to_json(const Message& message, std::size_t number) {
  Json json = {{"role", message.role}, {"content", message.content}};
  if (!message.reasoning_content.empty()) json["reasoning_content"] = message.reasoning_content;
  for (const ToolCall& call : message.tool_calls) {
    Json& calls = json["tool_calls"];
    const std::string place = cat("message ", number, ", tool call ", calls.size() + 1, ", arguments");
    Json& entry = calls.emplace_back();
    if (!call.id.empty()) entry["id"] = call.id;
    entry["type"] = "function";
    entry["function"] = {{"name", call.name}, {"arguments", parse_field("messages", place, call.arguments, true)}};
  }
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.name.empty()) json["name"] = message.name;
  return json;
}

Json to_variables(const Chat& chat) {
  Json messages = Json::array(), tools;
  for (const Message& message : chat.messages) messages.push_back(to_json(message, messages.size() + 1));
  for (const std::string& tool : chat.tools) {
    tools.push_back(parse_field("tools", cat("tool ", tools.size() + 1), tool, true));
  }
  if (chat.variables.size() > kMaxOrderedKeys) throw InvalidArgument("variables", cat("more than ", kMaxOrderedKeys));
  Json variables = Json::object();
  variables["messages"] = std::move(messages);
  variables["tools"] = std::move(tools);
  for (const auto& [name, text] : chat.variables) {
    if (variables.contains(name)) throw InvalidArgument("variables", cat('"', name, "\" has a field of its own"));
    variables[name] = parse_field("variables", excerpt(name), text, false);
  }
  return variables;
}

constexpr char kTokenizerConfig[] = "tokenizer_config.json";

nlohmann::json read_tokenizer_config(const fs::path& folder) {
  const fs::path file = folder / kTokenizerConfig;
  return is_present(file) ? read_json_object(file) : nlohmann::json::object();
}

ChatTemplate::SpecialTokens read_special_tokens(const fs::path& folder, const nlohmann::json& config) {
  ChatTemplate::SpecialTokens tokens;
  add_tokens(config, folder / kTokenizerConfig, tokens);
  // transformers reads special_tokens_map.json only if the config has no added_tokens_decoder, and then prefers it.
  const fs::path map_file = folder / "special_tokens_map.json";
  if (!config.contains("added_tokens_decoder") && is_present(map_file)) {
    add_tokens(read_json_object(map_file), map_file, tokens);
  }
  return tokens;
}

// The size limit for templates is not applied here, so an oversized one fails like any other bad template.
std::string read_template_file(const fs::path& file) {
  std::string source = read_file(file, kMaxJsonBytes);
  if (source.starts_with("\xEF\xBB\xBF")) source.erase(0, 3);
  return source;
}

}  // namespace

struct ChatTemplate::Program {
  // Adds the file and line to an error. Control characters become spaces, because the error may quote any text.
  std::string describe_error(int line, const Error& cause) const {
    std::string reason = cause.what();
    for (char& c : reason) c = static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    return cat(origin, ", line ", line, ": ", reason);
  }

  std::string origin;
  jinja::Block root;
  std::string error;  // set if the template failed to parse
};

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder) {
  const nlohmann::json config = read_tokenizer_config(folder);
  ChatTemplate result;
  result.origin_ = folder.string();
  result.add_files(folder);
  if (result.programs_.empty() && config.contains("chat_template")) {
    result.origin_ = (folder / kTokenizerConfig).string() + ": chat_template";
    result.add_field(config["chat_template"]);
  }
  if (result.programs_.empty()) return std::nullopt;
  result.special_tokens_ = read_special_tokens(folder, config);
  return result;
}

ChatTemplate::SpecialTokens ChatTemplate::load_special_tokens(const fs::path& folder) {
  return read_special_tokens(folder, read_tokenizer_config(folder));
}

std::string ChatTemplate::read_source(const fs::path& file) {
  const std::string name = file.string();
  std::string source = read_template_file(file);
  if (!is_utf8(source) || source.find('\0') != std::string::npos) fail(name, ": this is not UTF-8; save it as UTF-8");
  // A tokenizer_config.json, or a template copied from one with its quotes and escapes, would parse as Jinja.
  if (nlohmann::json::accept(source)) fail(name, ": this is JSON; the file must hold the template's Jinja text itself");
  const ChatTemplate parsed(source, name);
  if (const std::string& error = parsed.programs_.at("default")->error; !error.empty()) fail(error);
  if (source.find("messages") == std::string::npos) {
    fail(name, ": this is not a Jinja chat template, since it never reads `messages`");
  }
  return source;
}

ChatTemplate::ChatTemplate(std::string_view source, const std::string& origin, SpecialTokens special_tokens)
    : origin_(origin), special_tokens_(std::move(special_tokens)) {
  add("default", source, origin);
}

void ChatTemplate::add(const std::string& name, std::string_view source, const std::string& origin) {
  auto program = std::make_shared<Program>();
  program->origin = origin;
  int line = 1;
  try {
    program->root = jinja::parse(source, line);
    jinja::check_scopes(program->root, line);
  } catch (const Error& error) {
    program->error = program->describe_error(line, error);
  }
  programs_[name] = std::move(program);
}

void ChatTemplate::add_files(const fs::path& folder) {
  const auto add_file = [this](const std::string& name, const fs::path& file) {
    add(name, read_template_file(file), file.string());
  };
  if (const fs::path file = folder / "chat_template.jinja"; is_present(file)) add_file("default", file);
  const fs::path others = folder / "additional_chat_templates";
  if (!is_present(others)) return;
  std::error_code error;
  for (fs::directory_iterator entry(others, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().extension() == ".jinja") add_file(entry->path().stem().string(), entry->path());
  }
  if (error) fail(others.string(), ": ", error.message());
}

void ChatTemplate::add_field(const nlohmann::json& field) {
  if (field.is_null()) return;
  if (field.is_string()) return add("default", field.get_ref<const std::string&>(), origin_);
  const auto add_named = [this](const nlohmann::json& name, const nlohmann::json& source) {
    if (!name.is_string() || !source.is_string()) {
      fail(origin_, " must be a string, or a list of objects with the strings \"name\" and \"template\"");
    }
    add(name.get<std::string>(), source.get_ref<const std::string&>(), origin_ + " " + name.dump());
  };
  for (const auto& [key, entry] : field.items()) {
    if (field.is_object()) {
      add_named(key, entry);
    } else {
      const bool complete = entry.contains("name") && entry.contains("template");
      add_named(complete ? entry["name"] : nullptr, complete ? entry["template"] : nullptr);
    }
  }
}

std::string ChatTemplate::render(const Chat& chat) const { return render(to_variables(chat)); }

std::string ChatTemplate::render(const Json& variables) const {
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  const auto found = programs_.find(has_tools && programs_.contains("tool_use") ? "tool_use" : "default");
  if (found == programs_.end()) fail(origin_, ": none of the chat templates is named \"default\"");
  const Program& program = *found->second;
  if (!program.error.empty()) fail(program.error);

  const jinja::Budget budget;
  const Entries entries = prepare_variables(variables, special_tokens_);
  int line = 1;
  try {
    return jinja::render(program.root, entries, line);
  } catch (const Error& error) {
    fail(program.describe_error(line, error));
  }
}

}  // namespace brinco
