#include "service/order.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/fail.h"
#include "base/hash.h"
#include "formats/chat_json.h"
#include "service/fields.h"
#include "service/refusal.h"
#include "service/tools.h"

namespace brinco::service {
namespace {

constexpr int kMaxN = 128;
constexpr int kMaxLogprobs = 100;
constexpr std::size_t kMaxTools = 512;
constexpr std::size_t kMaxPredictionBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxSaltBytes = 1024;
constexpr std::size_t kMaxEndTokens = 1024;
constexpr std::string_view kRoles[] = {"system", "user", "assistant", "tool", "ipython"};

// For all the replies of a call together, since each has a copy of its own to keep and to index.
constexpr std::size_t kMaxCopiedPredictionBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxCopiedBiases = std::size_t{1} << 20;

// For the readers that the command line shares, whose messages start with the name that they are given.
template <typename Read>
auto read_shared(const Fields& body, const char* key, const Read& read) {
  const Json* value = body.find(key);
  try {
    return value ? read(*value, key) : decltype(read(*value, key)){};
  } catch (const Error& error) {
    throw Refusal(error.what(), key);
  }
}

std::map<Token, float> read_logit_bias(const Json& biases) {
  std::map<Token, float> result;
  const auto add = [&](const std::string& id, const Json& bias) {
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size()) refuse("logit_bias", in_quotes(id) + " is no token id");
    if (!bias.is_number() && bias != false) refuse("logit_bias", cat("the bias of token ", token, " must be a number"));
    result[token] = bias.is_number() ? to_float(bias) : -std::numeric_limits<float>::infinity();
  };
  const auto is_pair = [](const Json& item) { return item.is_array() && item.size() == 2; };
  if (biases.is_object()) {
    for (const auto& [id, bias] : biases.items()) add(id, bias);
  } else if (biases.is_array() && std::all_of(biases.begin(), biases.end(), is_pair)) {
    for (const Json& pair : biases) add(pair[0].dump(), pair[1]);
  } else {
    refuse("logit_bias", "must be an object from token ids to numbers, or a list of such pairs");
  }
  return result;
}

void read_sampling(const Fields& body, const ServedModel& model, Order& order) {
  Sampling& sampling = order.request.sampling;
  if (const auto value = body.number("temperature")) sampling.temperature = value;
  if (!sampling.temperature) sampling.temperature = model.checkpoint().default_sampling().temperature.value_or(1);
  if (const auto value = body.integer("top_k", -1)) sampling.top_k = std::max(*value, 0);
  // OpenAI takes 0, which keeps the likeliest token alone.
  if (const auto value = body.number("top_p")) sampling.top_p = *value == 0 ? 1e-30F : *value;
  if (const auto value = body.number("min_p")) sampling.min_p = value;
  const char* penalty = body.spelling({"repetition_penalty", "repeat_penalty"});
  order.spellings["repetition_penalty"] = penalty;
  if (const auto value = body.number(penalty)) sampling.repetition_penalty = value;
  sampling.presence_penalty = body.number("presence_penalty").value_or(sampling.presence_penalty);
  sampling.frequency_penalty = body.number("frequency_penalty").value_or(sampling.frequency_penalty);
  if (const Json* biases = body.find("logit_bias")) sampling.logit_bias = read_logit_bias(*biases);

  if (const Json* seed = body.find("seed")) {
    // Past this a number with a point no longer tells whole numbers apart.
    const bool whole =
        seed->is_number_float() && std::abs(seed->get<double>()) <= 0x1p53 && *seed == seed->get<std::int64_t>();
    if (!seed->is_number_integer() && !whole) body.expected("seed", "a whole number of at most 64 bits");
    const bool negative = seed->get<double>() < 0;
    sampling.seed = negative ? static_cast<std::uint64_t>(seed->get<std::int64_t>()) : seed->get<std::uint64_t>();
    if (seed->get<double>() == -1) sampling.seed.reset();
    order.negative_seed = negative && sampling.seed;
  }
  order.seeded = sampling.seed.has_value();
  if (sampling.seed) order.seed = *sampling.seed;
}

void read_limits(const Fields& body, Order& order) {
  Request& request = order.request;
  // The strongest spelling comes last. llama.cpp's clients send -1, or -2 to fill the context, for no limit.
  for (const auto& [key, least] : {std::pair("n_predict", -2), {"max_tokens", -1}, {"max_completion_tokens", -1}}) {
    if (const int most = body.integer(key, least).value_or(-1); most >= 0) request.max_tokens = most;
  }
  request.ignore_eos = body.flag("ignore_eos").value_or(request.ignore_eos);
  if (const Json* stop = body.find("stop")) {
    request.stop.clear();
    for (const Json& item : *stop) {  // A string is a range of itself.
      if (stop->is_object() || !item.is_string()) body.expected("stop", "a string or a list of strings");
      if (!item.get_ref<const std::string&>().empty()) request.stop.push_back(item.get<std::string>());
    }
  }
  if (const Json* ids = body.find("stop_token_ids")) request.stop_token_ids = to_tokens(*ids, "stop_token_ids");
  if (request.stop_token_ids.size() > kMaxEndTokens)
    refuse("stop_token_ids", cat("at most ", kMaxEndTokens, " are allowed"));
}

std::string read_prediction(const Fields& prediction) {
  if (prediction.text("type").value_or("content") != "content") prediction.expected("type", "\"content\"");
  const Json* content = prediction.find("content");
  if (content == nullptr || content->is_object()) prediction.expected("content", "a string or a list of text parts");
  if (!content->is_array()) return prediction.text("content").value_or("");
  std::string text;
  for (const Json& item : *content) {
    const Fields part(item, prediction.name("content"));
    if (!part.find("text")) part.expected("text", "a string");
    text += part.text("text").value_or("");
  }
  return text;
}

void read_speculation(const Fields& body, Speculation& speculation) {
  if (const Json* value = body.find("speculation")) {
    speculation.enabled = *value == true || *value == "auto" || *value == "on";
    if (!speculation.enabled && *value != false && *value != "off") {
      body.expected("speculation", R"(true, false, "auto" or "off")");
    }
  }
  if (const auto prediction = body.object("prediction")) speculation.prediction = read_prediction(*prediction);
  if (speculation.prediction.size() > kMaxPredictionBytes) {
    refuse("prediction", cat("at most ", kMaxPredictionBytes, " bytes are allowed"));
  }
}

std::string schema_text(const Fields& holder, const char* key) {
  const Json* schema = holder.find(key);
  if (schema == nullptr || !(schema->is_object() || schema->is_boolean())) holder.expected(key, "a JSON schema");
  return schema->dump();
}

void read_format(const Fields& body, Order& order) {
  std::string& schema = order.request.json_schema;
  order.spellings["json_schema"] = "response_format";
  if (const auto format = body.object("response_format")) {
    const std::string type = format->text("type").value_or("");
    if (type == "json_schema") {
      schema = schema_text(format->object("json_schema").value_or(*format), "schema");
    } else if (type == "json_object") {
      schema = format->find("schema") ? schema_text(*format, "schema") : R"({"type": "object"})";
    } else if (type == "text") {
      schema.clear();
    } else {
      format->expected("type", R"("text", "json_object" or "json_schema")");
    }
  }
  if (const char* key = body.spelling({"json_schema", "guided_json"}); body.find(key)) {
    schema = schema_text(body, key);
    order.spellings["json_schema"] = key;
  }
}

void read_logprobs(const Fields& body, Order& order) {
  std::optional<int>& logprobs = order.request.logprobs;
  const Json* asked = body.find("logprobs");
  logprobs = body.integer("top_logprobs", 0, kMaxLogprobs);
  if (!order.chat && asked && !asked->is_boolean()) {
    logprobs = body.integer("logprobs", 0, kMaxLogprobs);
  } else if (body.flag("logprobs").value_or(false)) {
    logprobs = logprobs.value_or(0);
  } else if (std::exchange(logprobs, std::nullopt).value_or(0) > 0) {
    refuse("top_logprobs", "it needs \"logprobs\": true");
  }
  order.tokens_as_ids = body.flag("return_tokens_as_token_ids").value_or(false);
}

std::vector<Function> read_functions(const Fields& body) {
  const Json* tools = body.find("tools");
  if (tools == nullptr) return {};
  if (!tools->is_array() || tools->size() > kMaxTools) body.expected("tools", cat("a list of at most ", kMaxTools));
  std::vector<Function> functions;
  for (const Json& item : *tools) {
    const Fields tool(item, cat("tools[", functions.size(), "]"));
    if (tool.text("type").value_or("function") != "function") tool.expected("type", "\"function\"");
    const std::optional<Fields> function = tool.object("function");
    if (!function) tool.expected("function", "an object");
    const std::string name = function->text("name").value_or("");
    if (name.empty()) function->expected("name", "a name");
    functions.push_back({name, function->object("parameters") ? function->find("parameters")->dump() : ""});
  }
  return functions;
}

// Comes after read_format(), whose schema it widens or replaces.
void read_tool_choice(const Fields& body, Order& order) {
  std::vector<Function> functions = read_functions(body);
  const Json* given = body.find("tool_choice");
  const Json choice = given ? *given : Json("auto");
  order.form.single_call = !body.flag("parallel_tool_calls").value_or(true) || choice.is_object();
  if (choice.is_object()) {
    const Fields named(choice, "tool_choice");
    if (named.text("type").value_or("function") != "function") named.expected("type", "\"function\"");
    const std::string name = named.object("function").value_or(named).text("name").value_or("");
    std::erase_if(functions, [&](const Function& function) { return function.name != name; });
    if (functions.empty()) refuse("tool_choice", "no function in \"tools\" is named " + in_quotes(name));
  } else if (choice == "none") {
    functions.clear();
  } else if (choice != "auto" && choice != "required") {
    body.expected("tool_choice", R"("none", "auto", "required" or an object that names a function)");
  }
  if (choice == "required" && functions.empty()) refuse("tool_choice", R"("required" needs "tools")");
  for (const Function& function : functions) order.form.tools.push_back(function.name);

  std::string& schema = order.request.json_schema;
  const bool forced = choice != "auto";
  if (functions.empty() || (!forced && schema.empty())) return;
  schema = call_schema(functions, !order.form.single_call, forced ? "" : schema);
  if (forced) order.spellings["json_schema"] = "tools";
}

Chat read_chat(const Fields& body, const ServedModel& model) {
  if (!model.checkpoint().has_chat_template()) {
    refuse("messages", "this model has no chat template, so send its prompts as text to /v1/completions");
  }
  if (const Json* list = body.find("messages"); list == nullptr || !list->is_array() || list->empty()) {
    body.expected("messages", "a list of one message or more");
  }
  Chat chat{read_shared(body, "messages", to_messages), read_shared(body, "tools", to_tools),
            read_shared(body, "chat_template_kwargs", to_variables)};
  for (Message& message : chat.messages) {
    if (message.role == "developer") message.role = "system";
    if (message.role == "function") message.role = "tool";
    if (std::find(std::begin(kRoles), std::end(kRoles), message.role) == std::end(kRoles)) {
      refuse("messages", in_quotes(message.role) + " is no role; they are system, developer, user, assistant and tool");
    }
  }
  if (const auto effort = body.text("reasoning_effort")) {
    chat.variables.emplace("reasoning_effort", Json(*effort).dump());
    if (effort == "none") chat.variables.emplace("enable_thinking", "false");
  }
  if (body.flag("add_generation_prompt") == false) chat.variables["add_generation_prompt"] = "false";
  if (body.flag("add_special_tokens") == true) refuse("add_special_tokens", "the chat template adds its own");
  if (!model.takes_tools()) {
    if (body.find("tool_choice") && *body.find("tool_choice") == "none") chat.tools.clear();
    spell_out_tools(chat);
  }
  return chat;
}

std::vector<Token> encode_chat(const Chat& chat, const ServedModel& model) {
  try {
    return model.checkpoint().encode(chat);
  } catch (const Error& error) {
    // Where the model lies is no business of a client's.
    std::string_view reason = error.what();
    const std::string folder = model.checkpoint().folder().string();
    if (reason.starts_with(folder)) reason.remove_prefix(reason.find_first_not_of("/: ", folder.size()));
    refuse("messages", cat("the chat template failed: ", reason));
  }
}

std::vector<Token> encode_text(const std::string& text, bool special, const char* param, const ServedModel& model) {
  try {
    return special ? model.checkpoint().encode(text) : model.checkpoint().encode_fragment(text);
  } catch (const Error& error) {
    refuse(param, error.what());
  }
}

bool opens_reasoning(std::span<const Token> prompt, const ServedModel& model) {
  constexpr std::size_t kTail = 16;
  std::string tail = model.decode(prompt.last(std::min(prompt.size(), kTail)));
  tail.erase(tail.find_last_not_of(" \n") + 1);
  return tail.ends_with(kThinkOpen);
}

void read_chat_prompt(const Fields& body, const ServedModel& model, Order& order) {
  if (body.flag("echo") == true) refuse("echo", "only /v1/completions has it", "unsupported_parameter");
  if (!body.text("suffix").value_or("").empty())
    refuse("suffix", "only /v1/completions has it", "unsupported_parameter");
  read_tool_choice(body, order);
  order.prompts.push_back({encode_chat(read_chat(body, model), model), ""});
  order.spellings["prompt"] = "messages";
  order.show_reasoning = body.flag("include_reasoning").value_or(true);
  order.form.reasoning = body.text("reasoning_format") != "none";
  order.form.reasoning_open = opens_reasoning(order.prompts[0].tokens, model);
  if (order.form.reasoning_open && !order.request.json_schema.empty()) order.request.json_after = kThinkClose;
}

void require_room(std::size_t replies, const ServiceOptions& options) {
  if (replies <= static_cast<std::size_t>(options.max_requests)) return;
  throw Refusal(
      cat("this call asks for ", replies, " replies, and the server takes ", options.max_requests, " at once"), "n",
      "rate_limit_exceeded", 429);
}

void read_text_prompts(const Fields& body, const ServedModel& model, const ServiceOptions& options, Order& order) {
  if (!read_functions(body).empty()) refuse("tools", "only /v1/chat/completions has them", "unsupported_parameter");
  const bool echo = body.flag("echo").value_or(false);
  const bool special = body.flag("add_special_tokens").value_or(true);
  const std::string suffix = body.text("suffix").value_or("");
  if (!suffix.empty()) {
    if (!model.fills_middle()) refuse("suffix", "this model has no fill-in-the-middle tokens", "unsupported_parameter");
    if (echo) refuse("echo", "it cannot go with \"suffix\"");
    const std::vector<Token>& ends = model.fill_ends();
    std::vector<Token>& stops = order.request.stop_token_ids;
    if (!order.request.ignore_eos) stops.insert(stops.end(), ends.begin(), ends.end());
  }
  order.request.prompt_logprobs = echo && order.request.logprobs;
  order.spellings["prompt_logprobs"] = "echo";

  const auto add = [&](const Json& value) {
    const bool is_text = value.is_string();
    const Prompt prompt = is_text ? Prompt(value.get<std::string>()) : Prompt(to_tokens(value, "prompt"));
    Order::Item& item = order.prompts.emplace_back();
    if (!suffix.empty()) {
      item.tokens = model.fill_prompt(prompt, suffix);
    } else {
      item.tokens = is_text ? encode_text(std::get<std::string>(prompt), special, "prompt", model)
                            : std::get<std::vector<Token>>(prompt);
    }
    if (echo) item.echo = is_text ? std::get<std::string>(prompt) : model.decode(item.tokens);
  };
  const Json* prompt = body.find("prompt");
  if (prompt == nullptr || !(prompt->is_string() || prompt->is_array()) || prompt->empty()) {
    body.expected("prompt", "a string, a list of token ids, or a list of either");
  }
  if (prompt->is_string() || prompt->front().is_number()) return add(*prompt);
  require_room(prompt->size() * order.n, options);
  for (const Json& item : *prompt) add(item);
}

void require_fit(const Order& order, int context) {
  const int most = context - (order.request.max_tokens == 0 ? 0 : 1);
  for (const Order::Item& item : order.prompts) {
    if (std::ssize(item.tokens) <= most) continue;
    refuse(order.chat ? "messages" : "prompt",
           cat("this model's maximum context length is ", context, " tokens, and the prompt has ", item.tokens.size(),
               " tokens, which leaves no room for a reply"),
           "context_length_exceeded");
  }
}

void require_few_copies(const Order& order) {
  const auto require = [&](const char* param, std::size_t size, std::size_t most, const char* unit) {
    if (size * order.choices() <= most) return;
    refuse(param, cat("a call with ", order.choices(), " replies may have at most ", most / order.choices(), " ", unit,
                      ", not ", size));
  };
  require("prediction", order.request.speculation.prediction.size(), kMaxCopiedPredictionBytes, "bytes");
  require("logit_bias", order.request.sampling.logit_bias.size(), kMaxCopiedBiases, "entries");
}

}  // namespace

Request Order::request_for(int choice) const {
  Request result = request;
  result.prompt = prompts[choice / n].tokens;
  // With a seed, each prompt of a list gets what it would get alone.
  const int draw = seeded ? choice % n : choice;
  result.sampling.seed = draw == 0 ? seed : mix(seed, draw);
  return result;
}

Order read_order(bool chat, const Call& call, const ServedModel& model, const ServiceOptions& options) {
  const Json json = parse_body(call.body);
  const Fields body(json);
  Order order{.chat = chat, .n = body.integer("n", 1, kMaxN).value_or(1), .request = options.defaults};
  refuse_unsupported(body);
  order.request.prompt_logprobs = false;
  order.stream = body.flag("stream").value_or(false);
  const std::optional<Fields> stream_options = body.object("stream_options");
  order.stream_usage = stream_options && stream_options->flag("include_usage").value_or(false);
  order.token_details = body.flag("token_details").value_or(false);
  const std::string salt = body.text("cache_salt").value_or("");
  if (salt.size() > kMaxSaltBytes) refuse("cache_salt", cat("at most ", kMaxSaltBytes, " bytes are allowed"));
  order.request.cache_salt = cat(call.tenant.size(), ':', call.tenant, salt);
  order.seed = call.drawn_seed ? *call.drawn_seed : std::random_device()();
  read_sampling(body, model, order);
  read_limits(body, order);
  read_speculation(body, order.request.speculation);
  read_format(body, order);
  read_logprobs(body, order);
  require_room(order.n, options);
  if (chat) {
    read_chat_prompt(body, model, order);
  } else {
    read_text_prompts(body, model, options, order);
  }
  require_fit(order, model.context());
  require_few_copies(order);
  return order;
}

Tokenized read_tokenize(std::string_view text, const ServedModel& model) {
  const Json json = parse_body(text);
  const Fields body(json);
  refuse_unsupported(body);
  if (body.flag("parse_special") == false) refuse("parse_special", "special tokens are always recognised");
  Tokenized result{.with_pieces = body.flag("with_pieces").value_or(false),
                   .with_strings = body.flag("return_token_strs").value_or(false)};
  if (body.find("messages")) {
    result.tokens = encode_chat(read_chat(body, model), model);
    return result;
  }
  // vLLM adds special tokens unless told otherwise, and llama.cpp only when told to.
  const char* key = body.spelling({"prompt", "content"});
  const bool special =
      body.flag(body.spelling({"add_special_tokens", "add_special"})).value_or(body.find("prompt") != nullptr);
  const std::optional<std::string> prompt = body.text(key);
  if (!prompt) refuse("prompt", R"(it is required, unless "content" or "messages" is given)");
  result.tokens = encode_text(*prompt, special, key, model);
  return result;
}

std::vector<Token> read_detokenize(std::string_view text, const ServedModel& model) {
  const Json json = parse_body(text);
  const Fields body(json);
  const Json* list = body.find("tokens");
  if (list == nullptr) body.expected("tokens", "a list of token ids");
  std::vector<Token> tokens = to_tokens(*list, "tokens");
  for (const Token token : tokens) {
    if (token < model.vocabulary_size()) continue;
    refuse("tokens", cat("token ", token, " is outside the vocabulary of ", model.vocabulary_size()));
  }
  return tokens;
}

}  // namespace brinco::service
