#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace brinco::options {

// The text of the schema inside a wrapper such as {"name", "strict", "schema"}, a whole `response_format` or a tool, or
// else of `value` itself. Read as a schema, a wrapper would allow any value, since its keys are not keywords.
std::string unwrap_schema(const nlohmann::ordered_json& value);

// The same for a schema's text. Faults in the text are left for the schema's compiler to report.
std::string unwrap_schema_text(const std::string& text);

}  // namespace brinco::options
