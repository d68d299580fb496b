#include "service/parsed_request.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/fail.h"
#include "base/hash.h"
#include "formats/chat_json.h"
#include "options/client_fields.h"
#include "service/fields.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

using options::FieldSource;
using options::to_tokens;

constexpr int kMaxN = 128;
constexpr int kMaxLogprobs = 100;
constexpr std::size_t kMaxTools = 512;
constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool", "function", "ipython"};

// Limits for all the choices of a call together, since each choice keeps and indexes its own copy.
constexpr std::size_t kMaxCopiedPredictionBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxCopiedBiases = std::size_t{1} << 20;

// Reads a field with one of the functions of formats/chat_json.h, whose errors start with the name that they are given.
template <typename Read>
auto read_shared(const Fields& body, const char* key, const Read& read) {
  const Json* value = body.find(key);
  try {
    return value ? read(*value, key) : decltype(read(*value, key)){};
  } catch (const Error& error) {
    throw RequestError(error.what(), key);
  }
}

void read_options(const Fields& body, ParsedRequest& parsed) {
  const FieldSource source = parsed.chat ? FieldSource::kChatRoute : FieldSource::kCompletionsRoute;
  options::refuse_unsupported_fields(body, source);
  parsed.spellings = options::set_from_fields(body, source, parsed.request);
  // The engine reports a constraint that the model cannot meet as a fault of the schema.
  const bool has_choices = !parsed.request.guided_choice.empty();
  parsed.spellings.emplace("json_schema", has_choices ? parsed.spelling("guided_choice") : "response_format");
  parsed.negative_seed = parsed.request.sampling.seed && body.number("seed").value_or(0) < 0;
}

// `logprobs` is a count on /v1/completions. On both routes it may be a boolean, with the count in `top_logprobs`.
void read_logprobs(const Fields& body, ParsedRequest& parsed) {
  std::optional<int>& logprobs = parsed.request.logprobs;
  const Json* asked = body.find("logprobs");
  logprobs = body.integer("top_logprobs", 0, kMaxLogprobs);
  if (!parsed.chat && asked && !asked->is_boolean()) {
    logprobs = body.integer("logprobs", 0, kMaxLogprobs);
  } else if (body.flag("logprobs").value_or(false)) {
    logprobs = logprobs.value_or(0);
  } else if (std::exchange(logprobs, std::nullopt).value_or(0) > 0) {
    refuse("top_logprobs", "it needs \"logprobs\": true");
  }
  parsed.tokens_as_ids = body.flag("return_tokens_as_token_ids").value_or(false);
}

// Checks that `tools` has OpenAI's shape, and returns whether there are any.
bool check_tools(const Fields& body) {
  const Json* tools = body.find("tools");
  if (tools == nullptr) return false;
  if (!tools->is_array() || tools->size() > kMaxTools) body.expected("tools", cat("a list of at most ", kMaxTools));
  int index = 0;
  for (const Json& item : *tools) {
    const Fields tool(item, cat("tools[", index++, "]"));
    if (tool.text("type").value_or("function") != "function") tool.expected("type", "\"function\"");
    const std::optional<Fields> function = tool.object("function");
    if (!function) tool.expected("function", "an object");
    if (function->text("name").value_or("").empty()) function->expected("name", "a name");
    function->object("parameters");  // throws unless it is absent or an object
  }
  return !tools->empty();
}

Chat read_chat(const Fields& body, const Engine& engine) {
  if (!engine.has_chat_template()) {
    refuse("messages", "this model has no chat template, so send its prompts as text to /v1/completions");
  }
  if (const Json* list = body.find("messages"); list == nullptr || !list->is_array() || list->empty()) {
    body.expected("messages", "a list of one message or more");
  }
  Chat chat{read_shared(body, "messages", to_messages), read_shared(body, "tools", to_tools),
            read_shared(body, "chat_template_kwargs", to_variables)};
  for (const Message& message : chat.messages) {
    if (std::find(std::begin(kRoles), std::end(kRoles), message.role) == std::end(kRoles)) {
      refuse("messages", in_quotes(message.role) + " is no role; they are system, developer, user, assistant and tool");
    }
  }
  options::add_template_variables(body, chat.variables);
  if (body.flag("add_special_tokens") == true) refuse("add_special_tokens", "the chat template adds its own");
  return chat;
}

PreparedRequest prepare_chat(const Request& request, const Engine& engine) {
  try {
    return engine.prepare(request);
  } catch (const Error& error) {
    const auto* argument = dynamic_cast<const InvalidArgument*>(&error);
    if (argument != nullptr && (argument->field() == "tool_choice" || argument->field() == "json_schema")) {
      refuse(argument->field(), argument->reason());
    }
    // Do not show the model's path to a client.
    std::string_view reason = error.what();
    const std::string& path = engine.info().model.path;
    if (reason.starts_with(path)) reason.remove_prefix(reason.find_first_not_of("/: ", path.size()));
    refuse("messages", cat("the chat template failed: ", reason));
  }
}

std::vector<Token> encode_text(const std::string& text, bool special, const char* param, const Engine& engine) {
  try {
    return special ? engine.tokenize(text) : engine.tokenize_fragment(text);
  } catch (const Error& error) {
    refuse(param, error.what());
  }
}

void read_chat_prompt(const Fields& body, const Engine& engine, ParsedRequest& parsed) {
  if (body.flag("echo") == true) refuse("echo", "only /v1/completions has it", "unsupported_parameter");
  if (!body.text("suffix").value_or("").empty()) {
    refuse("suffix", "only /v1/completions has it", "unsupported_parameter");
  }
  check_tools(body);
  const std::optional<Fields> reasoning = body.if_object("reasoning");  // OpenRouter's
  parsed.show_reasoning = body.flag("include_reasoning").value_or(!reasoning || reasoning->flag("exclude") != true);
  parsed.spellings["prompt"] = "messages";

  Request& request = parsed.request;
  request.prompt = read_chat(body, engine);
  request.parse_reasoning = body.text("reasoning_format") != "none";
  request.tool_choice = request.tool_choice.value_or(ToolChoice());
  const bool only_calls = request.json_schema.empty() && request.guided_choice.empty();
  if (only_calls || request.tool_choice->mode == ToolChoice::Mode::kRequired) parsed.spellings["json_schema"] = "tools";
  PreparedRequest prepared = prepare_chat(request, engine);
  request = std::move(prepared.request);
  std::vector<Token> tokens = std::get<std::vector<Token>>(std::exchange(request.prompt, {}));
  parsed.prompts.push_back({std::move(tokens), std::move(prepared.reader)});
}

void require_room(std::size_t replies, const ServiceOptions& options) {
  if (replies <= static_cast<std::size_t>(options.max_requests)) return;
  throw RequestError(
      cat("this call asks for ", replies, " replies, and the server takes ", options.max_requests, " at once"), "n",
      "rate_limit_exceeded", 429);
}

void read_text_prompts(const Fields& body, const ServedModel& model, const ServiceOptions& options,
                       ParsedRequest& parsed) {
  if (check_tools(body)) refuse("tools", "only /v1/chat/completions has them", "unsupported_parameter");
  const bool echo = body.flag("echo").value_or(false);
  const bool special = body.flag("add_special_tokens").value_or(true);
  const std::string suffix = body.text("suffix").value_or("");
  if (!suffix.empty()) {
    if (!model.fills_middle()) refuse("suffix", "this model has no fill-in-the-middle tokens", "unsupported_parameter");
    if (echo) refuse("echo", "it cannot go with \"suffix\"");
    const std::vector<Token>& ends = model.fill_ends();
    std::vector<Token>& stops = parsed.request.stop_token_ids;
    if (!parsed.request.ignore_eos) stops.insert(stops.end(), ends.begin(), ends.end());
  }
  parsed.request.prompt_logprobs = echo && parsed.request.logprobs;
  parsed.spellings["prompt_logprobs"] = "echo";

  const ReplyReader plain_text = model.engine().prepare({.prompt = std::vector<Token>()}).reader;
  const auto add = [&](const Json& value) {
    const bool is_text = value.is_string();
    const Prompt prompt = is_text ? Prompt(value.get<std::string>()) : Prompt(to_tokens(value, "prompt"));
    std::vector<Token> tokens;
    if (!suffix.empty()) {
      tokens = model.fill_prompt(prompt, suffix);
    } else {
      tokens = is_text ? encode_text(std::get<std::string>(prompt), special, "prompt", model.engine())
                       : std::get<std::vector<Token>>(prompt);
    }
    std::string echoed;
    if (echo) echoed = is_text ? std::get<std::string>(prompt) : model.decode(tokens);
    parsed.prompts.push_back({std::move(tokens), plain_text, std::move(echoed)});
  };
  const Json* prompt = body.find("prompt");
  if (prompt == nullptr || !(prompt->is_string() || prompt->is_array()) || prompt->empty()) {
    body.expected("prompt", "a string, a list of token ids, or a list of either");
  }
  if (prompt->is_string() || prompt->front().is_number()) return add(*prompt);
  require_room(prompt->size() * parsed.n, options);
  for (const Json& item : *prompt) add(item);
}

void require_fit(const ParsedRequest& parsed, int context) {
  const int most = context - (parsed.request.max_tokens == 0 ? 0 : 1);
  for (const EncodedPrompt& item : parsed.prompts) {
    if (std::ssize(item.tokens) <= most) continue;
    refuse(parsed.chat ? "messages" : "prompt",
           cat("this model's maximum context length is ", context, " tokens, and the prompt has ", item.tokens.size(),
               " tokens, which leaves no room for a reply"),
           "context_length_exceeded");
  }
}

void require_few_copies(const ParsedRequest& parsed) {
  const auto require = [&](const char* param, std::size_t size, std::size_t most, const char* unit) {
    if (size * parsed.choices() <= most) return;
    refuse(param, cat("a call with ", parsed.choices(), " replies may have at most ", most / parsed.choices(), " ",
                      unit, ", not ", size));
  };
  require("prediction", parsed.request.speculation.prediction.size(), kMaxCopiedPredictionBytes, "bytes");
  require("logit_bias", parsed.request.sampling.logit_bias.size(), kMaxCopiedBiases, "entries");
}

}  // namespace

std::string ParsedRequest::spelling(const std::string& field) const {
  const auto found = spellings.find(field);
  return found == spellings.end() ? field : found->second;
}

Request ParsedRequest::request_for(int choice) const {
  Request result = request;
  result.prompt = prompts[choice / n].tokens;
  // With a seed, each prompt of a list gets the reply that it would get alone.
  const int draw = request.sampling.seed ? choice % n : choice;
  result.sampling.seed = draw == 0 ? seed : mix(seed, draw);
  return result;
}

ParsedRequest parse_request(bool chat, const Json& json, const Call& call, const ServedModel& model,
                            const ServiceOptions& options) {
  const Engine& engine = model.engine();
  const Fields body(json);
  ParsedRequest parsed{.chat = chat, .n = body.integer("n", 1, kMaxN).value_or(1), .request = options.defaults};
  parsed.stream = body.flag("stream").value_or(false);
  const std::optional<Fields> stream_options = body.object("stream_options");
  parsed.stream_usage = stream_options && stream_options->flag("include_usage").value_or(false);
  parsed.token_details = body.flag("token_details").value_or(false);
  read_options(body, parsed);
  read_logprobs(body, parsed);

  Request& request = parsed.request;
  request.prompt_logprobs = false;
  request.cache_salt = cat(call.tenant.size(), ':', call.tenant, request.cache_salt);
  // OpenAI's default temperature is 1, where the engine's is 0.
  if (!request.sampling.temperature)
    request.sampling.temperature = engine.info().default_sampling.temperature.value_or(1);
  parsed.seed = request.sampling.seed.value_or(call.drawn_seed ? *call.drawn_seed : std::random_device()());

  require_room(parsed.n, options);
  if (chat) {
    read_chat_prompt(body, engine, parsed);
  } else {
    read_text_prompts(body, model, options, parsed);
  }
  require_fit(parsed, engine.context());
  require_few_copies(parsed);
  return parsed;
}

Tokenized read_tokenize(const Json& json, const ServedModel& model) {
  const Fields body(json);
  options::refuse_unsupported_fields(body, FieldSource::kChatRoute);
  if (body.flag("parse_special") == false) refuse("parse_special", "special tokens are always recognised");
  Tokenized result{.with_pieces = body.flag("with_pieces").value_or(false),
                   .with_strings = body.flag("return_token_strs").value_or(false)};
  if (body.find("messages")) {
    const bool no_tools = body.find("tool_choice") != nullptr && *body.find("tool_choice") == "none";
    const Request request{.prompt = read_chat(body, model.engine()),
                          .tool_choice = ToolChoice{no_tools ? ToolChoice::Mode::kNone : ToolChoice::Mode::kAuto}};
    result.tokens = std::get<std::vector<Token>>(prepare_chat(request, model.engine()).request.prompt);
    return result;
  }
  // vLLM adds special tokens unless told otherwise, and llama.cpp only when told to.
  const char* key = body.spelling({"prompt", "content"});
  const bool special =
      body.flag(body.spelling({"add_special_tokens", "add_special"})).value_or(body.find("prompt") != nullptr);
  const std::optional<std::string> prompt = body.text(key);
  if (!prompt) refuse("prompt", R"(it is required, unless "content" or "messages" is given)");
  result.tokens = encode_text(*prompt, special, key, model.engine());
  return result;
}

std::vector<Token> read_detokenize(const Json& json, const ServedModel& model) {
  const Fields body(json);
  const Json* list = body.find("tokens");
  if (list == nullptr) body.expected("tokens", "a list of token ids");
  std::vector<Token> tokens = to_tokens(*list, "tokens");
  for (const Token token : tokens) {
    if (token < model.engine().info().tokenizer_size) continue;
    refuse("tokens", cat("token ", token, " is outside the vocabulary of ", model.engine().info().tokenizer_size));
  }
  return tokens;
}

}  // namespace brinco::service
