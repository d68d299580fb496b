#include "options/fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "formats/names.h"

namespace brinco::options {
namespace {

// Clients written in other languages may send 16.0 for 16.
bool is_whole(const Json& value, double least, double most) {
  if (!value.is_number()) return false;
  const double number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

}  // namespace

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) throw FieldError(path_, cat("must be an object, not ", object.type_name()));
}

std::string Fields::name(std::string_view key) const { return cat(path_, path_.empty() ? "" : ".", key); }

const Json* Fields::find(const char* key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Fields::is_empty(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return true;
  if (value->is_structured()) return value->empty();
  if (value->is_string()) return value->get_ref<const std::string&>().empty();
  return value->is_boolean() ? !value->get<bool>() : value->get<double>() == 0;
}

const char* Fields::spelling(std::initializer_list<const char*> keys) const {
  const auto* found = std::find_if(keys.begin(), keys.end(), [&](const char* key) { return find(key) != nullptr; });
  return found == keys.end() ? *keys.begin() : *found;
}

void Fields::expected(const char* key, const std::string& what) const {
  const Json* value = find(key);
  if (value == nullptr)
    throw FieldError(name(key), "it is required, and must be " + what, "missing_required_parameter");
  std::string found = value->is_array() ? "this list" : "this object";
  if (value->is_primitive())
    found = value->is_string() ? '"' + excerpt(value->get_ref<const std::string&>()) + '"' : value->dump();
  throw FieldError(name(key), cat("must be ", what, ", not ", found));
}

void Fields::unsupported(const char* key) const {
  throw FieldError(name(key), "this is not supported", "unsupported_parameter");
}

std::optional<Fields> Fields::object(const char* key) const {
  const Json* value = find(key);
  return value ? std::optional(Fields(*value, name(key))) : std::nullopt;
}

std::optional<Fields> Fields::if_object(const char* key) const {
  const Json* value = find(key);
  return value != nullptr && value->is_object() ? object(key) : std::nullopt;
}

std::optional<std::string> Fields::text(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_string()) expected(key, "a string");
  return value->get<std::string>();
}

std::optional<bool> Fields::flag(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_boolean()) expected(key, "true or false");
  return value->get<bool>();
}

std::optional<float> Fields::number(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_number()) expected(key, "a number");
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value->get<double>(), -kLargest, kLargest));
}

std::optional<int> Fields::integer(const char* key, int least, int most) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!is_whole(*value, least, most)) expected(key, cat("a whole number from ", least, " to ", most));
  return static_cast<int>(value->get<double>());
}

std::vector<Token> to_tokens(const Json& list, const std::string& param) {
  const auto is_id = [](const Json& id) { return is_whole(id, 0, std::numeric_limits<Token>::max()); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_id)) {
    throw FieldError(param, "expected a list of token ids, which are whole numbers from 0");
  }
  return list.get<std::vector<Token>>();
}

}  // namespace brinco::options
