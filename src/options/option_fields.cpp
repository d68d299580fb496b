#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "options/client_fields.h"
#include "options/values.h"

namespace brinco::options {
namespace {

// Clients of OpenAI, vLLM and llama.cpp send some values that the table does not take. A translation returns the
// table's equivalent, or null if the value means "not given". Most options need none.
using Translation = Json (*)(const Fields& body, const char* key, Request& request);

// Clients of llama.cpp and Ollama send -1 for no limit, and in their own fields -2 to fill the context.
Json translate_max_tokens(const Fields& body, const char* key, Request&) {
  const Json& value = *body.find(key);
  const double number = value.is_number() ? value.get<double>() : 0;
  const bool fills_context = number == -2 && std::string_view(key).ends_with("_predict");
  return number == -1 || fills_context ? Json() : value;
}

Json translate_stop(const Fields& body, const char* key, Request&) {
  const Json& value = *body.find(key);
  if (!value.is_array() && !value.is_string()) return value;
  Json kept = Json::array();
  for (const Json& item : value) {  // Iterating over a string gives the string itself.
    if (item != "") kept.push_back(item);
  }
  return kept;
}

Json translate_stop_token_ids(const Fields& body, const char* key, Request&) {
  return to_tokens(*body.find(key), body.name(key));
}

Json translate_top_k(const Fields& body, const char* key, Request&) {
  return std::max(body.integer(key, -1).value_or(0), 0);
}

// OpenAI takes 0, which keeps only the likeliest token.
Json translate_top_p(const Fields& body, const char* key, Request&) {
  return body.number(key) == 0.0F ? Json(1e-30) : *body.find(key);
}

// A negative seed stands for the unsigned one with the same bits. -1 asks for a random one, even if the server has a
// default.
Json translate_seed(const Fields& body, const char* key, Request& request) {
  const Json& value = *body.find(key);
  const double number = value.is_number() ? value.get<double>() : 0;
  const bool exact = value.is_number_integer() || (number >= -0x1p53 && number == std::floor(number));
  if (number >= 0 || !exact) return value;
  request.sampling.seed.reset();
  if (number == -1) return {};
  return static_cast<std::uint64_t>(value.get<std::int64_t>());
}

Json translate_speculation(const Fields& body, const char* key, Request&) {
  const Json& value = *body.find(key);
  if (value == "auto" || value == "on") return true;
  return value == "off" ? Json(false) : value;
}

Json translate_prediction(const Fields& body, const char* key, Request&) {
  const Fields prediction(*body.find(key), body.name(key));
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

constexpr const char* kAnyObject = R"({"type": "object"})";

class OptionReader {
 public:
  OptionReader(FieldSource source, Request& request) : source_(source), request_(request) {}

  void read_table_fields(const Fields& fields) {
    for (const Option& option : table()) {
      if (!is_offered(option)) continue;
      for (const std::string& key : option.server_names()) {
        if (fields.find(key.c_str()) == nullptr) continue;
        const Json value = translated(option, fields, key.c_str());
        if (value.is_null()) continue;
        set(option, value, fields.name(key));
        break;
      }
    }
  }

  // Ollama's `format`. Other text is ignored, since data sets have columns of this name.
  void read_format(const Fields& body) {
    const Json* format = body.find("format");
    if (format == nullptr) return;
    if (format->is_object()) set_schema(*format, "format");
    if (*format == "json") set_schema(kAnyObject, "format");
  }

  // OpenAI's `response_format`.
  void read_response_format(const Fields& body) {
    const std::optional<Fields> format = body.object("response_format");
    if (!format) return;
    const std::string type = format->text("type").value_or("");
    if (type == "text") {
      request_.json_schema.clear();
      request_.guided_choice.clear();
      request_.json_after.clear();
    } else if (type == "json_object" && format->find("schema") == nullptr) {
      set_schema(kAnyObject, "response_format");
    } else if (type == "json_object" || type == "json_schema") {
      const Fields holder = type == "json_schema" ? format->object("json_schema").value_or(*format) : *format;
      const Json* schema = holder.find("schema");
      if (schema == nullptr || !(schema->is_object() || schema->is_boolean()))
        holder.expected("schema", "a JSON schema");
      set_schema(*schema, "response_format");
    } else {
      format->expected("type", R"("text", "json_object" or "json_schema")");
    }
  }

  // vLLM's `structured_outputs`.
  void read_structured_outputs(const Fields& body) {
    const std::optional<Fields> outputs = body.object("structured_outputs");
    if (!outputs) return;
    for (const char* key : {"regex", "grammar", "structural_tag", "whitespace_pattern", "disable_any_whitespace",
                            "disable_additional_properties"}) {
      if (!outputs->is_empty(key)) outputs->unsupported(key);
    }
    if (outputs->flag("json_object") == true) set_schema(kAnyObject, outputs->name("json_object"));
    if (const Json* schema = outputs->find("json")) set_schema(*schema, outputs->name("json"));
    if (const Json* choices = outputs->find("choice")) set(*find("guided_choice"), *choices, outputs->name("choice"));
  }

  // A schema and choices exclude each other, so the one that the fields give replaces a default of the other kind.
  Spellings finish() {
    const bool gave_schema = spellings_.contains("json_schema");
    const bool gave_choices = spellings_.contains("guided_choice") && !request_.guided_choice.empty();
    if (gave_schema && !gave_choices) request_.guided_choice.clear();
    if (gave_choices && !gave_schema) request_.json_schema.clear();
    return std::move(spellings_);
  }

 private:
  bool is_offered(const Option& option) const {
    if (source_ == FieldSource::kPromptsFile) return true;
    return option.server.offered && (!option.server.chat_only || source_ == FieldSource::kChatRoute);
  }

  Json translated(const Option& option, const Fields& fields, const char* key) {
    const Json& value = *fields.find(key);
    // A prompts file may also give a text as Python does, where OpenAI has an object around it.
    if (source_ == FieldSource::kPromptsFile && value.is_string() && option.type() == "text") return value;
    const bool is_label = option.name == "prediction" && !value.is_object();  // as data sets have
    if (source_ == FieldSource::kPromptsFile && is_label) return {};
    for (const auto& [name, translate] : kTranslations) {
      if (name == option.name) return translate(fields, key, request_);
    }
    return value;
  }

  void set_schema(const Json& schema, const std::string& spelling) { set(*find("json_schema"), schema, spelling); }

  void set(const Option& option, const Json& value, const std::string& spelling) {
    try {
      set_from_json(option, value, request_);
    } catch (const InvalidArgument& error) {
      throw FieldError(spelling, error.reason());
    }
    const std::size_t most = source_ == FieldSource::kPromptsFile ? 0 : option.server.max_size;
    const std::size_t size = value.is_string() ? value.get_ref<const std::string&>().size() : value.size();
    if (most > 0 && size > most) {
      throw FieldError(spelling, cat("at most ", most, value.is_string() ? " bytes" : "", " are allowed"));
    }
    spellings_[option.name] = spelling;
  }

  FieldSource source_;
  Request& request_;
  Spellings spellings_;
};

}  // namespace

// Each step overrides those before it.
Spellings set_from_fields(const Fields& fields, FieldSource source, Request& request) {
  OptionReader reader(source, request);
  if (const std::optional<Fields> ollama = fields.if_object("options")) reader.read_table_fields(*ollama);
  reader.read_format(fields);
  reader.read_response_format(fields);
  reader.read_structured_outputs(fields);
  reader.read_table_fields(fields);
  return reader.finish();
}

}  // namespace brinco::options
