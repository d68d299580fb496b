#include "service/response_writer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/strings.h"
#include "chat/random_id.h"

namespace brinco::service {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kDone[] = "data: [DONE]\n\n";

// JSON has no infinity. This is what OpenAI writes for it.
constexpr float kLeastLogprob = -9999;

// A response up to this size is sent whole, with its length.
constexpr std::size_t kSmallResponseBytes = std::size_t{256} << 10;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// Adds the members of an object, without its braces.
void add_members(PiecewiseBody& body, const Json& object) {
  const std::string text = dump(object);
  body.add(std::string_view(text).substr(1, text.size() - 2));
}

// Adds `opening`, and a list with the JSON that `format` makes of each item.
template <typename Item, typename Format>
void add_list(PiecewiseBody& body, std::string_view opening, const std::vector<Item>& items, Format format) {
  body.add(opening);
  body.add_list(items.size(), [&items, format](std::size_t index) { return dump(format(items[index])); });
}

// Clients that split lines as Python's splitlines() does would also break an event at these three characters.
std::string to_event(PiecewiseBody body) {
  constexpr std::pair<std::string_view, std::string_view> kBreaks[] = {
      {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};
  std::string event = "data: ";
  for (const char byte : body.read(std::numeric_limits<std::size_t>::max())) {
    event += byte;
    for (const auto& [character, escaped] : kBreaks) {
      if (event.ends_with(character)) event.replace(event.size() - character.size(), character.size(), escaped);
    }
  }
  return event + "\n\n";
}

Json or_null(std::string_view text) { return text.empty() ? Json() : Json(std::string(text)); }

Json byte_list(std::string_view bytes) { return std::vector<unsigned char>(bytes.begin(), bytes.end()); }

float finite(float logprob) { return std::isfinite(logprob) ? logprob : kLeastLogprob; }

double milliseconds(double seconds) { return std::round(seconds * 1e6) / 1e3; }

double ratio(double amount, double per) { return per > 0 ? amount / per : 0; }

const char* drafter_name(GuessedBy by) {
  if (by.schema) return "schema";
  if (by.prediction) return "prediction";
  if (by.model) return "model";
  if (by.head) return "head";
  return by.lookup ? "lookup" : "target";
}

Json to_detail(const Chunk& chunk) {
  return {{"id", chunk.token},
          {"text", chunk.text},
          {"by", drafter_name(chunk.guessed_by)},
          {"round", chunk.round},
          {"ms", milliseconds(chunk.seconds)}};
}

Json to_usage(const Totals& totals) {
  Json usage = {{"prompt_tokens", totals.prompt_tokens},
                {"completion_tokens", totals.tokens},
                {"total_tokens", totals.prompt_tokens + totals.tokens}};
  usage["prompt_tokens_details"]["cached_tokens"] = totals.stats.cached_tokens;
  usage["completion_tokens_details"] = {{"reasoning_tokens", totals.reasoning_tokens},
                                        {"accepted_prediction_tokens", totals.stats.prediction_accepted},
                                        {"rejected_prediction_tokens", totals.stats.prediction_rejected}};
  return usage;
}

Json to_timings(const Totals& totals, int choices) {
  const Stats& stats = totals.stats;
  const int prefilled = totals.prompt_tokens - stats.cached_tokens;
  const double prefill_seconds = std::max(0.0, stats.first_token_seconds - stats.queue_seconds);
  const int decoded = std::max(0, totals.tokens - choices);  // Each first token comes from the prefill.
  Json timings = {{"cache_n", stats.cached_tokens},
                  {"prompt_n", prefilled},
                  {"prompt_ms", milliseconds(prefill_seconds)},
                  {"prompt_per_token_ms", milliseconds(ratio(prefill_seconds, prefilled))},
                  {"prompt_per_second", ratio(prefilled, prefill_seconds)},
                  {"predicted_n", totals.tokens},
                  {"predicted_ms", milliseconds(stats.decode_seconds)},
                  {"predicted_per_token_ms", milliseconds(ratio(stats.decode_seconds, decoded))},
                  {"predicted_per_second", ratio(decoded, stats.decode_seconds)},
                  {"draft_n", stats.drafted},
                  {"draft_n_accepted", stats.accepted},
                  {"draft_prompt_n", stats.draft_read_tokens},
                  {"rounds", stats.rounds},
                  {"queue_ms", milliseconds(stats.queue_seconds)},
                  {"saved_ms", milliseconds(stats.saved_seconds)}};
  if (!totals.fallback.empty()) timings["fallback"] = totals.fallback;
  return timings;
}

}  // namespace

// The parts of ResponseWriter that need the JSON library, which its header leaves out. Only one position's logprobs
// are ever a JSON tree. The lists of a body keep copies of this.
class ResponseJson {
 public:
  explicit ResponseJson(const ResponseWriter& writer)
      : writer_(writer), parsed_(writer.parsed_), model_(writer.model_) {}

  // `first` is the index of the first choice. `opens` gives a stream's choice its role.
  PiecewiseBody body(int first, std::span<const Delta> choices, const Totals* totals, bool opens = false) const {
    const char* chat_object = parsed_.stream ? "chat.completion.chunk" : "chat.completion";
    PiecewiseBody body;
    body.add("{");
    add_members(body, {{"id", writer_.id_},
                       {"object", parsed_.chat ? chat_object : "text_completion"},
                       {"created", writer_.created_},
                       {"model", writer_.model_name_}});
    body.add(R"(,"choices":[)");
    for (int i = 0; i < std::ssize(choices); ++i) {
      if (i > 0) body.add(",");
      add_choice(body, first + i, choices[i], opens);
    }
    body.add("]");
    const bool has_usage = totals && (!parsed_.stream || choices.empty());
    if (has_usage || parsed_.stream_usage) body.add(R"(,"usage":)" + dump(has_usage ? to_usage(*totals) : Json()));
    if (totals != nullptr) {
      const Json seed = parsed_.negative_seed ? Json(static_cast<std::int64_t>(parsed_.seed)) : Json(parsed_.seed);
      body.add(R"(,"seed":)" + dump(seed) + R"(,"timings":)" + dump(to_timings(*totals, parsed_.choices())));
    }
    body.add("}");
    return body;
  }

 private:
  void add_choice(PiecewiseBody& body, int index, const Delta& delta, bool opens) const {
    body.add(R"({"index":)" + std::to_string(index));
    if (parsed_.chat) {
      body.add(parsed_.stream ? R"(,"delta":)" : R"(,"message":)");
      body.add(opens ? R"({"role":"assistant","content":""})" : dump(message(delta)));
    } else {
      body.add(R"(,"text":)" + dump(delta.parts.content));
    }
    body.add(R"(,"logprobs":)");
    if (!parsed_.request.logprobs || (parsed_.stream && delta.scores.empty())) {
      body.add("null");
    } else if (parsed_.chat) {
      add_chat_logprobs(body, delta.scores);
    } else {
      add_text_logprobs(body, delta.scores);
    }
    body.add(R"(,"finish_reason":)" + dump(delta.finish_reason ? Json(delta.finish_reason) : Json()));
    if (parsed_.token_details) add_list(body, R"(,"token_details":)", delta.details, to_detail);
    body.add("}");
  }

  Json message(const Delta& delta) const {
    const Reply& parts = delta.parts;
    Json json = Json::object();
    if (!parsed_.stream) {
      json["role"] = "assistant";
      json["content"] = parts.tool_calls.empty() ? Json(parts.content) : or_null(parts.content);
    } else if (!parts.content.empty()) {
      json["content"] = parts.content;
    }
    if (!parts.reasoning.empty()) json["reasoning_content"] = parts.reasoning;
    for (const ToolCallDelta& piece : parts.call_deltas) {
      Json entry = {{"index", piece.index}};
      if (!piece.id.empty())
        entry.update(Json{{"id", piece.id}, {"type", "function"}, {"function", {{"name", piece.name}}}});
      entry["function"]["arguments"] = piece.arguments;
      json["tool_calls"].push_back(std::move(entry));
    }
    for (const ToolCall& call : parts.tool_calls) {
      Json entry = {{"id", call.id}, {"type", "function"}};
      entry["function"] = {{"name", call.name}, {"arguments", call.arguments}};
      json["tool_calls"].push_back(std::move(entry));
    }
    return json;
  }

  // A part of a character is spelled as OpenAI spells it, so that no two such tokens look alike.
  std::string token_name(Token token) const {
    const std::string_view text = model_.spelling(token);
    if (parsed_.tokens_as_ids || text.empty()) return cat("token_id:", token);
    if (is_utf8(text)) return std::string(text);
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string name = "bytes:";
    for (const unsigned char byte : text) name += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    return name;
  }

  Json chat_entry(const TokenLogprob& entry) const {
    return {{"token", token_name(entry.token)},
            {"logprob", finite(entry.logprob)},
            {"bytes", byte_list(model_.engine().token_bytes(entry.token))},
            {"id", entry.token}};
  }

  void add_chat_logprobs(PiecewiseBody& body, const std::vector<TokenScore>& positions) const {
    body.add(R"({"content":)");
    body.add_list(positions.size(), [*this, &positions](std::size_t index) {
      const std::optional<Logprobs>& logprobs = positions[index].logprobs;
      if (!logprobs) return std::string();
      Json entry = chat_entry(logprobs->chosen);
      Json& top = entry["top_logprobs"] = Json::array();
      for (const TokenLogprob& other : logprobs->top) top.push_back(chat_entry(other));
      return dump(entry);
    });
    body.add("}");
  }

  Json text_top_logprobs(const TokenScore& position) const {
    Json top;
    if (!position.logprobs) return top;
    const auto add = [&](const TokenLogprob& entry) {
      Json& logprob = top[token_name(entry.token)];
      if (logprob.is_null()) logprob = finite(entry.logprob);  // Of two tokens with one text, the likelier stays.
    };
    for (const TokenLogprob& other : position.logprobs->top) add(other);
    add(position.logprobs->chosen);
    return top;
  }

  void add_text_logprobs(PiecewiseBody& body, const std::vector<TokenScore>& positions) const {
    add_list(body, R"({"tokens":)", positions, [*this](const TokenScore& at) { return token_name(at.token); });
    add_list(body, R"(,"token_logprobs":)", positions,
             [](const TokenScore& at) { return at.logprobs ? Json(finite(at.logprobs->chosen.logprob)) : Json(); });
    add_list(body, R"(,"top_logprobs":)", positions, [*this](const TokenScore& at) { return text_top_logprobs(at); });
    add_list(body, R"(,"text_offset":)", positions, [](const TokenScore& at) { return at.offset; });
    body.add("}");
  }

  const ResponseWriter& writer_;
  const ParsedRequest& parsed_;
  const ServedModel& model_;
};

bool Delta::empty() const { return parts.empty() && scores.empty() && details.empty() && finish_reason == nullptr; }

ResponseWriter::ResponseWriter(const ParsedRequest& parsed, const ServedModel& model, std::string model_name)
    : parsed_(parsed),
      model_(model),
      model_name_(std::move(model_name)),
      id_(chat::random_id(parsed.chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)) {}

PiecewiseBody ResponseWriter::whole(std::span<const Delta> choices, const Totals& totals) const {
  return ResponseJson(*this).body(0, choices, &totals);
}

std::string ResponseWriter::role_event(int choice) const {
  const Delta nothing{};
  return to_event(ResponseJson(*this).body(choice, {&nothing, 1}, nullptr, true));
}

std::string ResponseWriter::event(int choice, const Delta& delta, const Totals* totals) const {
  return to_event(ResponseJson(*this).body(choice, {&delta, 1}, totals));
}

std::string ResponseWriter::closing_events(const Totals& totals) const {
  return (parsed_.stream_usage ? to_event(ResponseJson(*this).body(0, {}, &totals)) : "") + kDone;
}

Response make_response(PiecewiseBody body, bool takes_pieces, Reservation& memory) {
  Response response{.body = body.read(kSmallResponseBytes)};
  while (!takes_pieces && !body.done()) {
    const std::string piece = body.read(kSmallResponseBytes);
    memory.grow(2 * piece.size());  // The string is copied when it grows, and again by the host.
    response.body += piece;
  }
  if (!body.done()) response.rest = std::make_shared<PiecewiseBody>(std::move(body));
  return response;
}

std::string error_events(const Response& error) { return "data: " + error.body + "\n\n" + kDone; }

std::string model_body(const ServedModel& model, const ServiceOptions& options, std::int64_t created, bool as_list) {
  Json entry = {{"id", options.model_name},
                {"object", "model"},
                {"created", created},
                {"owned_by", "brinco"},
                {"max_model_len", model.engine().context()}};
  entry["meta"] = {{"draft", or_null(options.draft_name)}, {"chat", model.engine().has_chat_template()}};
  return dump(as_list ? Json{{"object", "list"}, {"data", Json::array({entry})}} : entry);
}

PiecewiseBody tokenize_body(const Tokenized& tokenized, const ServedModel& model) {
  PiecewiseBody body;
  body.add("{");
  add_members(body, {{"count", tokenized.tokens.size()}, {"max_model_len", model.engine().context()}});
  if (tokenized.with_strings) {
    add_list(body, R"(,"token_strs":)", tokenized.tokens,
             [&model](Token token) { return std::string(model.engine().token_piece(token)); });
  }
  add_list(body, R"(,"tokens":)", tokenized.tokens, [&model, with_pieces = tokenized.with_pieces](Token token) -> Json {
    if (!with_pieces) return token;
    const std::string_view text = model.spelling(token);
    return {{"id", token}, {"piece", is_utf8(text) ? Json(std::string(text)) : byte_list(text)}};
  });
  body.add("}");
  return body;
}

std::string detokenize_body(std::span<const Token> tokens, const ServedModel& model, Reservation& memory) {
  constexpr std::size_t kLongestEscape = 6;  // as in \u0000
  std::uint64_t json_bytes = 0;
  for (const Token token : tokens) {
    for (const unsigned char byte : model.spelling(token)) json_bytes += byte < ' ' ? kLongestEscape : 2;
  }
  memory.grow(4 * json_bytes);  // the text, its JSON, and the body that has it twice
  const std::string text = dump(model.decode(tokens));
  return R"({"content":)" + text + R"(,"prompt":)" + text + "}";
}

}  // namespace brinco::service
