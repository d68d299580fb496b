// Typed reading of the JSON objects that clients send.
#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/error.h"
#include "brinco/token.h"
#include "formats/json.h"

namespace brinco::options {

using Json = nlohmann::ordered_json;

// For parse_ordered_json, where the text may hold a logit_bias with a key for each token.
inline constexpr int kAnyKeyCount = std::numeric_limits<int>::max();

// What everything here throws. It names the field as the client spelled it.
class FieldError : public InvalidArgument {
 public:
  FieldError(const std::string& field, const std::string& reason, const char* error_code = "")
      : InvalidArgument(field, reason), code(error_code) {}

  const char* code;  // OpenAI's name for the fault, or empty
};

// A view of a JSON object, which must outlive it. Null counts as absent.
class Fields {
 public:
  // `path` is the object's own name in errors, and empty for a body.
  explicit Fields(const Json& object, std::string path = "");

  std::string name(std::string_view key) const;
  const Json* find(const char* key) const;
  bool is_empty(const char* key) const;  // absent, false, zero, or without content

  // The first of a field's spellings that is present, or else the first.
  const char* spelling(std::initializer_list<const char*> keys) const;

  std::optional<Fields> object(const char* key) const;
  std::optional<Fields> if_object(const char* key) const;  // a value of another type counts as absent
  std::optional<std::string> text(const char* key) const;
  std::optional<bool> flag(const char* key) const;
  std::optional<float> number(const char* key) const;
  std::optional<int> integer(const char* key, int least, int most = std::numeric_limits<int>::max()) const;

  [[noreturn]] void expected(const char* key, const std::string& what) const;
  [[noreturn]] void unsupported(const char* key) const;

 private:
  const Json* object_;
  std::string path_;
};

std::vector<Token> to_tokens(const Json& list, const std::string& param);

}  // namespace brinco::options
