#include "service/option_fields.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "options/values.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

// Clients of OpenAI, vLLM and llama.cpp send some values that the table does not take. A translation returns the
// table's equivalent, or null if the value means "not given". Most options need none.
using Translation = Json (*)(const Fields& body, const char* key, ParsedRequest& parsed);

// llama.cpp's clients send -1 for no limit, and `n_predict` -2 to fill the context.
Json translate_max_tokens(const Fields& body, const char* key, ParsedRequest&) {
  const Json& value = *body.find(key);
  const bool unlimited = value.is_number() && (value.get<double>() == -1 ||
                                               (value.get<double>() == -2 && std::string_view(key) == "n_predict"));
  return unlimited ? Json() : value;
}

Json translate_stop(const Fields& body, const char* key, ParsedRequest&) {
  const Json& value = *body.find(key);
  if (!value.is_array() && !value.is_string()) return value;
  Json kept = Json::array();
  for (const Json& item : value) {  // Iterating over a string gives the string itself.
    if (item != "") kept.push_back(item);
  }
  return kept;
}

Json translate_stop_token_ids(const Fields& body, const char* key, ParsedRequest&) {
  return to_tokens(*body.find(key), key);
}

Json translate_top_k(const Fields& body, const char* key, ParsedRequest&) {
  return std::max(body.integer(key, -1).value_or(0), 0);
}

// OpenAI takes 0, which keeps only the likeliest token.
Json translate_top_p(const Fields& body, const char* key, ParsedRequest&) {
  return body.number(key) == 0.0F ? Json(1e-30) : *body.find(key);
}

// A negative seed stands for the unsigned one with the same bits. -1 asks for a random one, even if the server has a
// default.
Json translate_seed(const Fields& body, const char* key, ParsedRequest& parsed) {
  const Json& value = *body.find(key);
  const double number = value.is_number() ? value.get<double>() : 0;
  const bool exact = value.is_number_integer() || (number >= -0x1p53 && number == std::floor(number));
  if (number >= 0 || !exact) return value;
  parsed.request.sampling.seed.reset();
  if (number == -1) return {};
  parsed.negative_seed = true;
  return static_cast<std::uint64_t>(value.get<std::int64_t>());
}

Json translate_speculation(const Fields& body, const char* key, ParsedRequest&) {
  const Json& value = *body.find(key);
  if (value == "auto" || value == "on") return true;
  return value == "off" ? Json(false) : value;
}

Json translate_prediction(const Fields& body, const char* key, ParsedRequest&) {
  const Fields prediction(*body.find(key), key);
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

constexpr std::pair<std::string_view, Translation> kTranslations[] = {{"max_tokens", translate_max_tokens},
                                                                      {"stop", translate_stop},
                                                                      {"stop_token_ids", translate_stop_token_ids},
                                                                      {"top_k", translate_top_k},
                                                                      {"top_p", translate_top_p},
                                                                      {"seed", translate_seed},
                                                                      {"speculation", translate_speculation},
                                                                      {"prediction", translate_prediction}};

Json translated(const options::Option& option, const Fields& body, const char* key, ParsedRequest& parsed) {
  for (const auto& [name, translate] : kTranslations) {
    if (name == option.name) return translate(body, key, parsed);
  }
  return *body.find(key);
}

void check_size(const Json& value, std::size_t max_size, const std::string& key) {
  const std::size_t size = value.is_string() ? value.get_ref<const std::string&>().size() : value.size();
  if (max_size == 0 || size <= max_size) return;
  refuse(key, cat("at most ", max_size, value.is_string() ? " bytes" : "", " are allowed"));
}

}  // namespace

void read_option_fields(const Fields& body, ParsedRequest& parsed) {
  for (const options::Option& option : options::table()) {
    if (!option.server.offered || (option.server.chat_only && !parsed.chat)) continue;
    for (const std::string& key : option.server_names()) {
      if (body.find(key.c_str()) == nullptr) continue;
      const Json value = translated(option, body, key.c_str(), parsed);
      if (value.is_null()) continue;
      try {
        options::set_from_json(option, value, parsed.request);
      } catch (const InvalidArgument& error) {
        refuse(key, error.reason());
      }
      check_size(value, option.server.max_size, key);
      parsed.spellings[option.name] = key;
      break;
    }
  }
}

}  // namespace brinco::service
