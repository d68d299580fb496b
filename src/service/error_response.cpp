#include "service/error_response.h"

#include <nlohmann/json.hpp>

#include "base/out_of_memory.h"
#include "options/fields.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

const char* error_type(int status) {
  if (status >= 500) return "server_error";
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

Response refusal(const RequestError& error) {
  return error_response(error.status, error.what(), error.code, error.param);
}

}  // namespace

Response error_response(int status, std::string_view message, std::string_view code, std::string_view param) {
  using Value = nlohmann::ordered_json;
  Value error = {
      {"message", std::string(message)}, {"type", error_type(status)}, {"param", nullptr}, {"code", nullptr}};
  if (!param.empty()) error["param"] = std::string(param);
  if (!code.empty()) error["code"] = std::string(code);
  return {.status = status, .body = Value{{"error", error}}.dump(-1, ' ', false, Value::error_handler_t::replace)};
}

Response error_response(const std::exception& error) {
  if (const auto* refused = dynamic_cast<const RequestError*>(&error)) return refusal(*refused);
  if (const auto* bad = dynamic_cast<const options::FieldError*>(&error)) {
    return error_response(400, bad->what(), bad->code, bad->field());
  }
  if (std::string_view(message_of(error)).starts_with(kOutOfMemory)) return refusal(out_of_memory_error());
  return error_response(500, error.what());
}

}  // namespace brinco::service
