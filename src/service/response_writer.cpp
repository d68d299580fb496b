#include "service/response_writer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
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

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// Clients that split lines as Python's splitlines() does would also break an event at these three characters.
std::string to_event(const Json& json) {
  constexpr std::pair<std::string_view, std::string_view> kBreaks[] = {
      {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};
  std::string event = "data: ";
  for (const char byte : dump(json)) {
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
  return by.lookup ? "lookup" : "target";
}

Json to_details(const std::vector<Chunk>& chunks) {
  Json list = Json::array();
  for (const Chunk& chunk : chunks) {
    list.push_back({{"id", chunk.token},
                    {"text", chunk.text},
                    {"by", drafter_name(chunk.guessed_by)},
                    {"round", chunk.round},
                    {"ms", milliseconds(chunk.seconds)}});
  }
  return list;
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

const char* error_type(int status) {
  if (status >= 500) return "server_error";
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

}  // namespace

// The parts of ResponseWriter that need the JSON library, which its header leaves out.
class ResponseJson {
 public:
  explicit ResponseJson(const ResponseWriter& writer)
      : writer_(writer), parsed_(writer.parsed_), model_(writer.model_) {}

  Json envelope(Json choices, const Totals* totals) const {
    const char* chat_object = parsed_.stream ? "chat.completion.chunk" : "chat.completion";
    Json json = {{"id", writer_.id_},
                 {"object", parsed_.chat ? chat_object : "text_completion"},
                 {"created", writer_.created_},
                 {"model", writer_.model_name_}};
    const bool has_usage = totals && (!parsed_.stream || choices.empty());
    json["choices"] = std::move(choices);
    if (has_usage || parsed_.stream_usage) json["usage"] = has_usage ? to_usage(*totals) : Json();
    if (totals == nullptr) return json;
    json["seed"] = parsed_.negative_seed ? Json(static_cast<std::int64_t>(parsed_.seed)) : Json(parsed_.seed);
    json["timings"] = to_timings(*totals, parsed_.choices());
    return json;
  }

  Json choice(int index, const Delta& delta) const {
    Json json = {{"index", index}};
    if (parsed_.chat) {
      json[parsed_.stream ? "delta" : "message"] = message(delta);
    } else {
      json["text"] = delta.parts.content;
    }
    json["logprobs"] = nullptr;
    if (parsed_.request.logprobs && (!parsed_.stream || !delta.scores.empty())) {
      json["logprobs"] = parsed_.chat ? chat_logprobs(delta.scores) : text_logprobs(delta.scores);
    }
    json["finish_reason"] = delta.finish_reason ? Json(delta.finish_reason) : Json();
    if (parsed_.token_details) json["token_details"] = to_details(delta.details);
    return json;
  }

 private:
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

  Json chat_logprobs(const std::vector<TokenScore>& positions) const {
    Json content = Json::array();
    for (const TokenScore& position : positions) {
      if (!position.logprobs) continue;
      Json entry = chat_entry(position.logprobs->chosen);
      Json& top = entry["top_logprobs"] = Json::array();
      for (const TokenLogprob& other : position.logprobs->top) top.push_back(chat_entry(other));
      content.push_back(std::move(entry));
    }
    Json json = Json::object();
    json["content"] = std::move(content);
    return json;
  }

  Json text_logprobs(const std::vector<TokenScore>& positions) const {
    Json tokens = Json::array(), chosen = Json::array(), tops = Json::array(), offsets = Json::array();
    for (const TokenScore& position : positions) {
      tokens.push_back(token_name(position.token));
      offsets.push_back(position.offset);
      chosen.push_back(position.logprobs ? Json(finite(position.logprobs->chosen.logprob)) : Json());
      Json& top = tops.emplace_back();
      if (!position.logprobs) continue;
      const auto add = [&](const TokenLogprob& entry) {
        Json& logprob = top[token_name(entry.token)];
        if (logprob.is_null()) logprob = finite(entry.logprob);  // Of two tokens with one text, the likelier stays.
      };
      for (const TokenLogprob& other : position.logprobs->top) add(other);
      add(position.logprobs->chosen);
    }
    return {{"tokens", std::move(tokens)},
            {"token_logprobs", std::move(chosen)},
            {"top_logprobs", std::move(tops)},
            {"text_offset", std::move(offsets)}};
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

std::string ResponseWriter::whole(std::span<const Delta> choices, const Totals& totals) const {
  const ResponseJson writer(*this);
  Json list = Json::array();
  for (const Delta& choice : choices) list.push_back(writer.choice(static_cast<int>(list.size()), choice));
  return dump(writer.envelope(std::move(list), &totals));
}

std::string ResponseWriter::role_event(int choice) const {
  const ResponseJson writer(*this);
  Json opening = writer.choice(choice, {});
  opening["delta"] = {{"role", "assistant"}, {"content", ""}};
  return to_event(writer.envelope(Json::array({opening}), nullptr));
}

std::string ResponseWriter::event(int choice, const Delta& delta, const Totals* totals) const {
  const ResponseJson writer(*this);
  return to_event(writer.envelope(Json::array({writer.choice(choice, delta)}), totals));
}

std::string ResponseWriter::closing_events(const Totals& totals) const {
  return (parsed_.stream_usage ? to_event(ResponseJson(*this).envelope(Json::array(), &totals)) : "") + kDone;
}

Response error_response(int status, std::string_view message, std::string_view code, std::string_view param) {
  Json body = Json::object();
  body["error"] = {{"message", std::string(message)},
                   {"type", error_type(status)},
                   {"param", or_null(param)},
                   {"code", or_null(code)}};
  return {.status = status, .body = dump(body)};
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

std::string tokenize_body(const Tokenized& tokenized, const ServedModel& model) {
  Json tokens = Json::array(), strings = Json::array();
  for (const Token token : tokenized.tokens) {
    if (tokenized.with_pieces) {
      const std::string_view text = model.spelling(token);
      tokens.push_back({{"id", token}, {"piece", is_utf8(text) ? Json(std::string(text)) : byte_list(text)}});
    } else {
      tokens.push_back(token);
    }
    if (tokenized.with_strings) strings.push_back(std::string(model.engine().token_piece(token)));
  }
  Json body = {{"count", tokens.size()}, {"max_model_len", model.engine().context()}};
  if (tokenized.with_strings) body["token_strs"] = std::move(strings);
  body["tokens"] = std::move(tokens);
  return dump(body);
}

std::string detokenize_body(const std::string& text) { return dump({{"content", text}, {"prompt", text}}); }

}  // namespace brinco::service
