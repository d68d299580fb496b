#include "chat/call_rules.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/fail.h"
#include "chat/harmony.h"
#include "chat/json.h"
#include "chat/whitespace.h"
#include "formats/names.h"
#include "schema/grammar.h"

namespace brinco::chat {
namespace {

// Rewrites the local references of a schema that has been moved to the JSON pointer `place`.
void move_references(Json& schema, const std::string& place) {
  if (!schema.is_structured()) return;
  for (const auto& [key, value] : schema.items()) {
    if (key == "$ref" && value.is_string()) {
      const std::string target = value.get<std::string>();
      if (target == "#" || target.starts_with("#/")) value = place + target.substr(1);
    }
    move_references(value, place);
  }
}

// Adds `schema` to `definitions`, and returns a reference to it. Errors in the schema will show `name`.
Json define(Json& definitions, std::string name, Json schema) {
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  name += cat('-', definitions.size());
  const std::string place = "#/$defs/" + name;
  if (schema.is_object()) {
    schema.erase("$id");
    schema.erase("$schema");
  }
  move_references(schema, place);
  definitions[name] = std::move(schema);
  return {{"$ref", place}};
}

Json closed_object(const Json& properties) {
  Json required = Json::array();
  for (const auto& property : properties.items()) required.push_back(property.key());
  return {{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}};
}

// The order in which Jinja's dictsort puts keys, and in which the model has therefore seen them.
void sort_properties(Json& properties) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  std::vector<std::pair<std::string, Json>> sorted;
  for (const auto& [name, schema] : properties.items()) sorted.emplace_back(name, std::move(schema));
  std::ranges::stable_sort(sorted, [&](const auto& one, const auto& other) {
    return std::ranges::lexicographical_compare(one.first, other.first, {}, lower, lower);
  });
  properties = Json::object();
  for (auto& [name, schema] : sorted) properties[name] = std::move(schema);
}

void sort_all_properties(Json& schema) {
  if (!schema.is_structured()) return;
  for (const auto& [key, value] : schema.items()) {
    sort_all_properties(value);
    if (key == "properties" && value.is_object()) sort_properties(value);
  }
}

Json arguments_schema(const Function& function, const ArgumentSyntax& syntax) {
  for (const auto& [name, types] : function.types) {
    if (name.find_first_of(syntax.not_in_names) == std::string::npos) continue;
    throw InvalidArgument("tools", cat("this model's form of call cannot spell the parameter \"", excerpt(name),
                                       "\" of \"", excerpt(function.name), '"'));
  }
  Json schema = try_parse(function.parameters);
  if (schema.empty()) return closed_object(Json::object());
  if (!schema.contains("type") && !schema.contains("$ref")) schema["type"] = "object";
  if (syntax.sorts_keys) sort_all_properties(schema);
  return schema;
}

bool is_list(const CallForm& form) {
  return form.body == CallForm::Body::kList || form.body == CallForm::Body::kNamedList;
}

// The schema of one call as an object with the name and the arguments or, for a list, of several.
std::string object_call_schema(const CallForm& form, std::span<const Function> functions, bool only_strict,
                               bool single) {
  Json definitions = Json::object();
  Json calls = Json::array();
  for (const Function& function : functions) {
    const Json arguments = only_strict && !function.strict
                               ? Json{{"type", "object"}}
                               : define(definitions, function.name, arguments_schema(function, *form.syntax));
    Json properties = Json::object();
    if (form.body == CallForm::Body::kNamedList) {
      properties[function.name] = arguments;
    } else {
      properties["name"]["const"] = function.name;
      properties[std::string(form.arguments_key)] = arguments;
    }
    calls.push_back(closed_object(properties));
  }
  Json schema = calls.size() == 1 ? calls[0] : Json{{"anyOf", calls}};
  if (is_list(form)) {
    schema = Json{{"type", "array"}, {"items", schema}, {"minItems", 1}};
    if (single) schema["maxItems"] = 1;
  }
  schema["$defs"] = std::move(definitions);
  return schema.dump();
}

// With `only_strict`, the other functions take any object. With `single`, a list holds one call.
std::vector<schema::Trigger> call_triggers(const Dialect& dialect, std::span<const Function> functions,
                                           bool only_strict, bool single) {
  const CallForm& form = dialect.calls;
  const ArgumentSyntax& syntax = *form.syntax;
  if (form.body != CallForm::Body::kNamed && !form.open.empty()) {
    return {{.open = std::string(without_trailing_space(form.open)),
             .schema = object_call_schema(form, functions, only_strict, single),
             .close = std::string(form.close.substr(leading_space(form.close))),
             .notation = syntax.notation}};
  }
  std::vector<schema::Trigger> triggers;
  for (const Function& function : functions) {
    if (only_strict && !function.strict) continue;
    std::vector<std::string> opens = {cat(without_trailing_space(call_prefix(form, function.name)), syntax.first)};
    if (dialect.harmony) {
      opens = only_strict ? harmony::call_header_ends(function.name) : harmony::call_headers(function.name);
    } else if (const std::size_t line = form.open.rfind('\n'); only_strict && line != std::string_view::npos) {
      opens[0].erase(0, line + 1);  // The parser does without the first line of the marker.
    }
    triggers.push_back({opens[0],
                        arguments_schema(function, syntax).dump(),
                        call_suffix(form).substr(syntax.last.size()),
                        function.name,
                        syntax.notation,
                        {opens.begin() + 1, opens.end()}});
  }
  return triggers;
}

}  // namespace

schema::ReplyRules call_rules(const Dialect& dialect, std::span<const Function> functions, CallDemand demand,
                              bool single) {
  if (functions.empty()) return {};
  if (demand != CallDemand::kOptional) {
    // A list holds all the calls. In Harmony, and without a marker as in Llama 3, a reply is one call.
    const bool one_value = is_list(dialect.calls) || dialect.harmony || dialect.calls.open.empty();
    return {.triggers = call_triggers(dialect, functions, false, single),
            .free_text = false,
            .required = demand == CallDemand::kRequired,
            .single = single || one_value};
  }
  if (std::ranges::none_of(functions, &Function::strict)) return {};
  std::vector<schema::Trigger> triggers = call_triggers(dialect, functions, true, single);
  // A model may leave its markers out, as Qwen2.5-Coder does, so the bare object is a trigger too.
  if (triggers.size() + functions.size() <= schema::kMaxTriggers) {
    const std::vector<schema::Trigger> bare = call_triggers(Dialect(), functions, true, single);
    triggers.insert(triggers.end(), bare.begin(), bare.end());
  }
  // The parser ends the reply at a single call. A trigger must not, since reasoning or prose may only quote one.
  return {.triggers = std::move(triggers)};
}

}  // namespace brinco::chat
