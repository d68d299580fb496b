#include "chat/call_rules.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/fail.h"
#include "chat/json.h"
#include "chat/whitespace.h"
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

Json arguments_schema(const Function& function) {
  Json schema = try_parse(function.parameters);
  if (schema.empty()) return closed_object(Json::object());
  if (!schema.contains("type") && !schema.contains("$ref")) schema["type"] = "object";
  return schema;
}

// The schema of one call as an object with the name and the arguments or, for a list, of several.
std::string object_call_schema(const CallForm& form, std::span<const Function> functions, bool only_strict,
                               bool single) {
  Json definitions = Json::object();
  Json calls = Json::array();
  for (const Function& function : functions) {
    Json properties = Json::object();
    properties["name"]["const"] = function.name;
    properties[std::string(form.arguments_key)] = only_strict && !function.strict
                                                      ? Json{{"type", "object"}}
                                                      : define(definitions, function.name, arguments_schema(function));
    calls.push_back(closed_object(properties));
  }
  Json schema = calls.size() == 1 ? calls[0] : Json{{"anyOf", calls}};
  if (form.body == CallForm::Body::kList) {
    schema = Json{{"type", "array"}, {"items", schema}, {"minItems", 1}};
    if (single) schema["maxItems"] = 1;
  }
  schema["$defs"] = std::move(definitions);
  return schema.dump();
}

// With `only_strict`, the other functions take any object. With `single`, a list holds one call.
std::vector<schema::Trigger> call_triggers(const CallForm& form, std::span<const Function> functions, bool only_strict,
                                           bool single) {
  const auto trigger_text = [](std::string_view text) { return std::string(without_trailing_space(text)); };
  if (form.body != CallForm::Body::kNamed && !form.open.empty()) {
    const std::string close(form.close.substr(leading_space(form.close)));
    return {{trigger_text(form.open), object_call_schema(form, functions, only_strict, single), close}};
  }
  std::vector<schema::Trigger> triggers;
  for (const Function& function : functions) {
    if (only_strict && !function.strict) continue;
    triggers.push_back({trigger_text(call_prefix(form, function.name)), arguments_schema(function).dump(),
                        call_suffix(form), function.name});
  }
  return triggers;
}

}  // namespace

schema::ReplyRules call_rules(const CallForm& form, std::span<const Function> functions, CallDemand demand,
                              bool single) {
  if (functions.empty()) return {};
  if (demand != CallDemand::kOptional) {
    // A list holds all the calls. Without a marker, as in Llama 3, a reply is one call.
    const bool one_value = form.body == CallForm::Body::kList || form.open.empty();
    return {.triggers = call_triggers(form, functions, false, single),
            .free_text = false,
            .required = demand == CallDemand::kRequired,
            .single = single || one_value};
  }
  if (std::ranges::none_of(functions, &Function::strict)) return {};
  std::vector<schema::Trigger> triggers = call_triggers(form, functions, true, single);
  // A model may leave its markers out, as Qwen2.5-Coder does, so the bare object is a trigger too.
  if (triggers.size() + functions.size() <= schema::kMaxTriggers) {
    const std::vector<schema::Trigger> bare = call_triggers(CallForm(), functions, true, single);
    triggers.insert(triggers.end(), bare.begin(), bare.end());
  }
  // The parser ends the reply at a single call. A trigger must not, since reasoning or prose may only quote one.
  return {.triggers = std::move(triggers)};
}

}  // namespace brinco::chat
