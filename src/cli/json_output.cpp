#include "cli/json_output.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/console.h"

namespace brinco::cli {
namespace {

Json to_json(const std::vector<Logprobs>& positions) {
  Json list = Json::array();
  for (const Logprobs& position : positions) {
    Json top = Json::array();
    for (const TokenLogprob& other : position.top) top.push_back(Json::array({other.token, other.logprob}));
    list.push_back({{"token", position.chosen.token}, {"logprob", position.chosen.logprob}, {"top", std::move(top)}});
  }
  return list;
}

const char* name(FinishReason reason) {
  if (reason == FinishReason::kCancelled) return "cancelled";
  return reason == FinishReason::kStop ? "stop" : "length";
}

}  // namespace

Json to_json(const Stats& stats) {
  return {{"rounds", stats.rounds},
          {"drafted", stats.drafted},
          {"accepted", stats.accepted},
          {"cached_tokens", stats.cached_tokens},
          {"draft_read_tokens", stats.draft_read_tokens},
          {"first_token_seconds", stats.first_token_seconds},
          {"decode_seconds", stats.decode_seconds},
          {"draft_seconds", stats.draft_seconds},
          {"verify_seconds", stats.verify_seconds}};
}

Json pass_ms_json(const std::map<int, double>& curve) {
  Json table = Json::object();
  for (const auto& [rows, seconds] : curve) table[std::to_string(rows)] = 1e3 * seconds;
  return table;
}

void print_json(const Json& value) {
  // JSON allows U+007F to U+009F unescaped, but terminals act on some of them.
  std::string line;
  for (const char c : value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    const int byte = static_cast<unsigned char>(c);
    const bool c1_control = byte >= 0x80 && byte <= 0x9F && line.ends_with('\xC2');
    if (c1_control) line.pop_back();
    if (c1_control || byte == 0x7F) {
      line += fmt::format("\\u{:04x}", byte);
    } else {
      line += c;
    }
  }
  print(line + "\n");
}

void print_result_json(const Result& result, const Request& request, const std::string& category) {
  Json line = {{"text", result.text},
               {"prompt_tokens", result.prompt_tokens},
               {"tokens", result.tokens},
               {"finish_reason", name(result.finish_reason)},
               {"seed", result.seed}};
  if (!category.empty()) line["category"] = category;
  if (request.logprobs) line["logprobs"] = to_json(result.logprobs);
  if (request.prompt_logprobs) line["prompt_logprobs"] = to_json(result.prompt_logprobs);
  if (!result.fallback.empty()) line["fallback"] = result.fallback;
  line["stats"] = to_json(result.stats);
  print_json(line);
}

}  // namespace brinco::cli
