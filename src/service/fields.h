#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "brinco/token.h"
#include "formats/json.h"

namespace brinco::service {

using Json = nlohmann::ordered_json;

// Everything here throws RequestError, naming the field.

// Typed reading of a JSON object, which must outlive this. Null counts as absent.
class Fields {
 public:
  // `path` is the object's own name in errors, and empty for a body.
  explicit Fields(const Json& object, std::string path = "");

  std::string name(std::string_view key) const;
  const Json* find(const char* key) const;

  // The first of a field's spellings that is present, or else the first.
  const char* spelling(std::initializer_list<const char*> keys) const;

  std::optional<Fields> object(const char* key) const;
  std::optional<std::string> text(const char* key) const;
  std::optional<bool> flag(const char* key) const;
  std::optional<float> number(const char* key) const;
  std::optional<int> integer(const char* key, int least, int most = std::numeric_limits<int>::max()) const;

  [[noreturn]] void expected(const char* key, const std::string& what) const;

 private:
  const Json* object_;
  std::string path_;
};

std::vector<Token> to_tokens(const Json& list, const std::string& param);

// Refuses the fields of OpenAI, vLLM and llama.cpp that would change the output and are not supported, unless they
// hold the value that changes nothing.
void refuse_unsupported(const Fields& body);

}  // namespace brinco::service
