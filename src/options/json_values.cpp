#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "formats/json.h"
#include "formats/names.h"
#include "options/fields.h"
#include "options/schema_wrapper.h"
#include "options/values.h"
#include "options/words.h"

namespace brinco::options {
namespace {

// Clients in other languages may write 16.0 for 16.
bool is_whole(const Json& value) { return value.is_number() && value.get<double>() == std::floor(value.get<double>()); }

// Numbers beyond a float's range become its largest value.
float to_float(const Json& number) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(number.get<double>(), -kLargest, kLargest));
}

// Visits a Member.
class JsonReader {
 public:
  JsonReader(const Option& option, const Json& value) : option_(option), value_(value) {}

  template <typename Value>
  void operator()(std::optional<Value>* out) const {
    Value value{};
    (*this)(&value);
    *out = std::move(value);
  }

  void operator()(bool* out) const {
    require(value_.is_boolean());
    *out = value_.get<bool>();
  }

  void operator()(int* out) const {
    require(is_whole(value_) && option_.range.contains(value_.get<double>()));
    *out = static_cast<int>(value_.get<double>());
  }

  void operator()(float* out) const {
    require(value_.is_number() && option_.range.contains(to_float(value_)));
    *out = to_float(value_);
  }

  void operator()(std::uint64_t* out) const {
    // Past 2^53, a number written with a decimal point no longer identifies one integer.
    require(is_whole(value_) && value_.get<double>() >= 0 &&
            (value_.is_number_integer() || value_.get<double>() <= 0x1p53));
    *out = value_.get<std::uint64_t>();
  }

  void operator()(std::string* out) const {
    require(value_.is_string());
    *out = value_.get<std::string>();
  }

  void operator()(SchemaText out) const {
    const bool is_text = value_.is_string() && !value_.get_ref<const std::string&>().empty();
    require(is_text || value_.is_object() || value_.is_boolean());
    *out.text = is_text ? unwrap_schema_text(value_.get_ref<const std::string&>()) : unwrap_schema(value_);
  }

  void operator()(std::vector<std::string>* out) const {
    require(value_.is_string() || value_.is_array());
    out->clear();
    for (const Json& item : value_) {  // Iterating over a string gives the string itself.
      require(item.is_string());
      out->push_back(item.get<std::string>());
    }
  }

  void operator()(std::vector<Token>* out) const {
    constexpr Range kAnyId{std::numeric_limits<Token>::min(), std::numeric_limits<Token>::max()};
    require(value_.is_array());
    out->clear();
    for (const Json& item : value_) {
      require(is_whole(item) && kAnyId.contains(item.get<double>()));
      out->push_back(static_cast<Token>(item.get<double>()));
    }
  }

  void operator()(std::map<Token, float>* out) const {
    require(value_.is_structured());
    out->clear();
    if (value_.is_object()) {
      for (const auto& entry : value_.items()) add_bias(entry.key(), entry.value(), *out);
      return;
    }
    for (const Json& pair : value_) {
      require(pair.is_array() && pair.size() == 2);
      add_bias(pair[0].dump(), pair[1], *out);
    }
  }

  void operator()(Accept* out) const { *out = word<Accept>(kAcceptWords); }

  // A function is named as {"type": "function", "function": {"name": N}}, or as {"name": N}.
  void operator()(ToolChoice* out) const {
    if (!value_.is_object()) {
      out->mode = word<ToolChoice::Mode>(kToolModeWords);
      return;
    }
    const auto has = [&](const char* key) { return value_.contains(key) && !value_[key].is_null(); };
    if (!has("type") || value_["type"] != "allowed_tools") {
      *out = {ToolChoice::Mode::kRequired, function_name(value_)};
      return;
    }
    // OpenAI's chat API nests these fields, and its Responses API does not.
    const Json& allowed = has("allowed_tools") ? value_["allowed_tools"] : value_;
    require(allowed.contains("tools") && allowed["tools"].is_array());
    const Json mode = allowed.value("mode", Json("auto"));
    require(mode == "auto" || (mode == "required" && !allowed["tools"].empty()));
    *out = {mode == "auto" ? ToolChoice::Mode::kAuto : ToolChoice::Mode::kRequired};
    for (const Json& tool : allowed["tools"]) out->allowed.push_back(function_name(tool));
    if (out->allowed.empty()) out->mode = ToolChoice::Mode::kNone;
  }

 private:
  void require(bool valid) const {
    if (valid) return;
    std::string found = value_.is_array() ? "this list" : "this object";
    if (value_.is_primitive()) {
      found = value_.is_string() ? '"' + excerpt(value_.get_ref<const std::string&>()) + '"' : value_.dump();
    }
    throw InvalidArgument(option_.name, cat("must be ", option_.expected(), ", not ", found));
  }

  std::string function_name(const Json& tool) const {
    const auto has = [&](const char* key) { return tool.contains(key) && !tool[key].is_null(); };
    require(!has("type") || tool["type"] == "function");
    const Json& function = has("function") ? tool["function"] : tool;
    require(function.contains("name") && function["name"].is_string() && !function["name"].get<std::string>().empty());
    return function["name"].get<std::string>();
  }

  template <typename Enum, typename Words>
  Enum word(const Words& words) const {
    require(value_.is_string());
    const std::optional<Enum> found = from_word<Enum>(words, value_.get_ref<const std::string&>());
    require(found.has_value());
    return *found;
  }

  void add_bias(const std::string& id, const Json& bias, std::map<Token, float>& biases) const {
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size()) {
      throw InvalidArgument(option_.name, cat('"', excerpt(id), "\" is not a token id"));
    }
    const bool banned = bias.is_boolean() && !bias.get<bool>();
    require(banned || (bias.is_number() && option_.range.contains(to_float(bias))));
    biases[token] = banned ? -std::numeric_limits<float>::infinity() : to_float(bias);
  }

  const Option& option_;
  const Json& value_;
};

}  // namespace

void set_from_json(const Option& option, const Json& value, Request& request) {
  std::visit(JsonReader(option, value), option.member(request));
}

void set_all_from_json(std::string_view text, Request& request) {
  const Json object = parse_ordered_json(text, "options", kAnyKeyCount);
  for (const Option& option : table()) {
    const auto value = object.find(option.name);
    if (value != object.end() && !value->is_null()) set_from_json(option, *value, request);
  }
}

}  // namespace brinco::options
