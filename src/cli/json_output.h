// What --json prints. Field names follow the public API's.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "brinco/request.h"

namespace brinco::cli {

using Json = nlohmann::ordered_json;

Json to_json(const Stats& stats);

// Converts a map from a pass's rows to its seconds into an object of milliseconds.
Json pass_ms_json(const std::map<int, double>& curve);

// One line on standard output, with every control character escaped.
void print_json(const Json& value);

// The line of `generate --json`. The request tells which logprobs were asked for. An empty category is left out.
void print_result_json(const Result& result, const Request& request, const std::string& category);

}  // namespace brinco::cli
