#include "schema/rules.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "formats/json.h"
#include "schema/regex.h"

namespace brinco::schema {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kKeywordSteps = 20;  // what one keyword or one string of a list costs in the compile budget
constexpr std::size_t kMaxShownBytes = 80;
constexpr std::size_t kMaxPathBytes = 400;

// Keywords that limit a value in ways that cannot be enforced from left to right. Unknown ones are annotations.
constexpr std::array<std::string_view, 5> kUnenforceable = {"contains", "$dynamicRef", "$recursiveRef",
                                                            "unevaluatedProperties", "unevaluatedItems"};

// Shortens and escapes text for a one-line error message.
std::string printable(const std::string& text) {
  const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
  if (text.size() <= kMaxShownBytes && std::ranges::all_of(text, is_plain)) return text;
  const std::string quoted = Json(text.substr(0, kMaxShownBytes)).dump(-1, ' ', false, Json::error_handler_t::ignore);
  return quoted.substr(1, quoted.size() - 2) + (text.size() > kMaxShownBytes ? "..." : "");
}

std::string child_path(const std::string& path, const std::string& key) {
  if (path.size() > kMaxPathBytes) return path.ends_with("/...") ? path : path + "/...";
  return path + "/" + printable(key);
}

bool allows_all(const Json& schema) { return schema == true || (schema.is_object() && schema.empty()); }

const Json* find(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

void expect(bool holds, const std::string& path, const char* what) {
  if (!holds) refuse(path, "it must be ", what);
}

const std::string& text_of(const Json& value, const std::string& path) {
  expect(value.is_string(), path, "a string");
  return value.get_ref<const std::string&>();
}

int count_of(const Json& value, const std::string& path) {
  const double count = value.is_number() ? value.get<double>() : -1;
  expect(count >= 0 && count == std::floor(count), path, "a whole number from 0 up");
  return static_cast<int>(std::min<double>(count, LengthLimits::kUnlimited));
}

Fixed fixed_of(const Json& number, bool round_up) {
  if (number.is_number_unsigned()) return number.get<std::uint64_t>() * kOne;
  return number.is_number_integer() ? number.get<std::int64_t>() * kOne : to_fixed(number.get<double>(), round_up);
}

// An exclusive bound moves to the next double inside it, so that a parser cannot round a number onto the bound.
NumberSet bound(const Json& limit, bool lower, bool exclusive, const std::string& path) {
  expect(limit.is_number(), path, "a number");
  Fixed value = fixed_of(limit, lower);
  if (exclusive) {
    const Fixed inside = to_fixed(std::nextafter(limit.get<double>(), lower ? HUGE_VAL : -HUGE_VAL), lower);
    value = lower ? std::min(inside, value + kOne) : std::max(inside, value - kOne);
  }
  return lower ? NumberSet{.min = value, .bounded = true} : NumberSet{.max = value, .bounded = true};
}

Fixed exact_fixed(const Json& number, const std::string& path) {
  const Fixed value = fixed_of(number, false);
  if (value != fixed_of(number, true) || value > kLargest || value < -kLargest) {
    refuse(path, number.dump(), " cannot be written in 19 digits before the point and 18 after it");
  }
  return value;
}

// Decodes one segment of a JSON pointer in a URI fragment.
std::string unescape(std::string_view step) {
  std::string key;
  for (std::size_t at = 0; at < step.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = step.data() + at + 1;
    if (step[at] == '%' && at + 2 < step.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      key += static_cast<char>(byte);
      at += 2;
    } else if (step.substr(at, 2) == "~0" || step.substr(at, 2) == "~1") {
      key += step[++at] == '0' ? '~' : '/';
    } else {
      key += step[at];
    }
  }
  return key;
}

class Reader {
 public:
  Reader(const Json& root, const std::string& name, Budget& budget, Notes& notes)
      : root_(root), name_(printable(name)), budget_(budget), notes_(notes) {}

  std::deque<Rule> read() {
    rule_for(root_, name_ + "#");
    for (; !pending_.empty(); pending_.pop_front()) read_rule(*pending_.front().first, *pending_.front().second);
    return std::move(rules_);
  }

 private:
  Rule& add(const std::string& path, unsigned kinds = kAllKinds) {
    budget_.spend(kRuleSteps + path.size() / 8);
    return rules_.emplace_back(Rule{.path = path, .kinds = kinds});
  }

  // The rule is only queued here and filled in later, which allows circular references.
  const Rule* rule_for(const Json& schema, const std::string& path) {
    Rule*& rule = rule_of_schema_[&schema];
    if (rule == nullptr) {
      rule = &add(path);
      pending_.emplace_back(&schema, rule);
    }
    return rule;
  }

  std::vector<const Rule*> rules_for(const Json& list, const std::string& path) {
    expect(list.is_array(), path, "a list of schemas");
    std::vector<const Rule*> rules;
    for (const Json& schema : list) rules.push_back(rule_for(schema, child_path(path, std::to_string(rules.size()))));
    return rules;
  }

  // Records the subschemas that $anchor names, or an identifier such as "#name" in older drafts.
  void index_anchors(const Json& json) {
    budget_.spend(2);
    if (!json.is_structured()) return;
    for (auto child = json.begin(); child != json.end(); ++child) {
      index_anchors(*child);
      if (!json.is_object() || !child->is_string()) continue;
      const auto& name = child->get_ref<const std::string&>();
      if (child.key() == "$anchor") anchors_.try_emplace("#" + name, &json);
      if ((child.key() == "$id" || child.key() == "id") && name.starts_with('#')) anchors_.try_emplace(name, &json);
    }
  }

  // Searching an object is linear, so those that references pass through are indexed.
  const Json* member_of(const Json& object, const std::string& key) {
    if (!object.is_object()) return nullptr;
    const auto [index, added] = members_.try_emplace(&object);
    budget_.spend(kKeywordSteps * (added ? 1 + object.size() : 1));
    if (added) {
      for (const auto& [name, member] : object.get_ref<const Json::object_t&>()) index->second[name] = &member;
    }
    const auto found = index->second.find(key);
    return found == index->second.end() ? nullptr : found->second;
  }

  const Rule* resolve(const std::string& reference, const std::string& path) {
    if (!reference.starts_with('#')) {
      refuse(path, "only references within the schema, such as #/$defs/name, are supported, not \"",
             printable(reference), "\"");
    }
    if (reference != "#" && !reference.starts_with("#/")) {
      if (anchors_.empty()) index_anchors(root_);
      if (!anchors_.contains(reference)) refuse(path, "the schema has no \"", printable(reference), "\"");
      return rule_for(*anchors_.at(reference), name_ + printable(reference));
    }
    const Json* target = &root_;
    for (std::size_t at = 1, end = 0; at < reference.size(); at = end) {
      end = std::min(reference.find('/', at + 1), reference.size());
      const std::string key = unescape(std::string_view(reference).substr(at + 1, end - at - 1));
      std::size_t index = target->size();
      if (std::from_chars(key.data(), key.data() + key.size(), index).ptr != key.data() + key.size()) index = -1;
      target = target->is_array() && index < target->size() ? &(*target)[index] : member_of(*target, key);
      if (target == nullptr) refuse(path, "the schema has no \"", printable(reference), "\"");
    }
    return rule_for(*target, name_ + printable(reference));
  }

  // A rule that only this value satisfies.
  const Rule* constant(const Json& value, const std::string& path) {
    Rule& rule = add(path, bit(Kind::kNull));
    const auto size = static_cast<int>(value.size());
    if (value.is_boolean()) {
      rule.kinds = bit(value == true ? Kind::kTrue : Kind::kFalse);
    } else if (value.is_number()) {
      const Fixed number = exact_fixed(value, path);
      rule.kinds = bit(Kind::kNumber);
      rule.numbers = {number, number, kOne, true};
      rule.failing_numbers = {bound(value, false, true, path), bound(value, true, true, path)};
      while (number % rule.numbers.step != 0) rule.numbers.step /= 10;
    } else if (value.is_string()) {
      rule.kinds = bit(Kind::kString);
      rule.texts = std::vector{text_of(value, path)};
    } else if (value.is_array()) {
      rule.kinds = bit(Kind::kArray);
      rule.items = {size, size};
      for (const Json& item : value) rule.prefix.push_back(constant(item, path));
    } else if (value.is_object()) {
      rule.kinds = bit(Kind::kObject);
      rule.additional = &add(path, 0);
      for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
        rule.required.push_back(name);
        rule.properties[name] = constant(member, path);
      }
      rule.names = rule.required;
    }
    return &rule;
  }

  Rule::Branches enumeration(const Json& values, const std::string& path) {
    expect(values.is_array(), path, "a list");
    budget_.spend(kKeywordSteps * values.size());
    Rule::Branches branches;
    std::vector<std::string> texts;
    for (const Json& value : values) {
      value.is_string() ? texts.push_back(text_of(value, path)) : branches.rules.push_back(constant(value, path));
    }
    if (!texts.empty()) {
      Rule& strings = add(path, bit(Kind::kString));
      strings.texts = std::move(texts);
      branches.rules.push_back(&strings);
    }
    return branches;
  }

  static void read_type(const Json& type, const std::string& path, Rule& rule) {
    static const std::map<std::string, unsigned> kinds = {
        {"null", bit(Kind::kNull)},     {"boolean", bit(Kind::kTrue) | bit(Kind::kFalse)},
        {"number", bit(Kind::kNumber)}, {"integer", bit(Kind::kNumber)},
        {"string", bit(Kind::kString)}, {"array", bit(Kind::kArray)},
        {"object", bit(Kind::kObject)}};
    expect(type.is_string() || type.is_array(), path, "a type's name or a list of them");
    unsigned named = 0;
    bool fractions = false;
    for (const Json& one : type) {  // iterating over a string yields that string
      const std::string& name = text_of(one, path);
      if (!kinds.contains(name)) refuse(path, "\"", printable(name), "\" is not a type");
      named |= kinds.at(name);
      fractions = fractions || name == "number";
    }
    rule.kinds &= named;
    if (!fractions) rule.numbers = rule.numbers.intersect({.step = kOne});
  }

  // Each of the next four functions returns whether the keyword applies to its kind of value.
  static bool read_number(const Json& schema, const std::string& key, const Json& value, const std::string& path,
                          Rule& rule) {
    NumberSet numbers;
    const auto read_bound = [&](bool lower, bool exclusive) {
      numbers = bound(value, lower, exclusive, path);
      rule.failing_numbers.push_back(bound(value, !lower, !exclusive, path));
    };
    if (key == "minimum" || key == "maximum") {
      const Json* exclusive = find(schema, key == "minimum" ? "exclusiveMinimum" : "exclusiveMaximum");  // draft 4
      read_bound(key == "minimum", exclusive != nullptr && *exclusive == true);
    } else if (key == "exclusiveMinimum" || key == "exclusiveMaximum") {
      if (!value.is_boolean()) read_bound(key == "exclusiveMinimum", true);
    } else if (key == "multipleOf") {
      expect(value.is_number() && value.get<double>() > 0, path, "a number above 0");
      numbers = {.step = exact_fixed(value, path), .bounded = true};
    } else {
      return false;
    }
    rule.numbers = rule.numbers.intersect(numbers);
    return true;
  }

  bool read_string(const Json& schema, const std::string& key, const Json& value, const std::string& path, Rule& rule) {
    if (key == "minLength") {
      rule.length.min = count_of(value, path);
    } else if (key == "maxLength") {
      rule.length.max = count_of(value, path);
    } else if (key == "pattern") {
      rule.patterns.push_back({text_of(value, path), path});
    } else if (key == "format" && !is_annotation_format(text_of(value, path))) {
      const std::string pattern = format_pattern(text_of(value, path));
      if (!pattern.empty()) rule.patterns.push_back({pattern, path, true});
      budget_.spend(pattern.size() / 8);
      // A pattern beside an unknown format is taken to define it, as zod's do.
      if (!pattern.empty() || schema.contains("pattern")) return true;
      const Json* type = find(schema, "type");
      if (type != nullptr && type->is_string() && *type != "string") return false;
      notes_.add(path, cat("the format \"", printable(text_of(value, path)), "\" is unknown and not enforced"));
    } else {
      return false;
    }
    return true;
  }

  bool read_array(const Json& schema, const std::string& key, const Json& value, const std::string& path, Rule& rule) {
    if (key == "minItems") {
      rule.items.min = count_of(value, path);
    } else if (key == "maxItems") {
      rule.items.max = count_of(value, path);
    } else if (key == "prefixItems" || (key == "items" && value.is_array())) {
      rule.prefix = rules_for(value, path);
    } else if (key == "items" || (key == "additionalItems" && schema.contains("items") && schema["items"].is_array())) {
      rule.rest = rule_for(value, path);
    } else if (key == "uniqueItems" && value != false) {
      expect(value.is_boolean(), path, "true or false");
      rule.unique_items = true;
    } else {
      return false;
    }
    return true;
  }

  std::vector<std::string> names_of(const Json& list, const std::string& path) {
    expect(list.is_array(), path, "a list of names");
    budget_.spend(kKeywordSteps * list.size());
    std::vector<std::string> names;
    for (const Json& name : list) names.push_back(text_of(name, path));
    return names;
  }

  const Rule* object_with(std::vector<std::string> required, const std::string& path) {
    Rule& object = add(path, bit(Kind::kObject));
    object.derived = true;
    object.required = std::move(required);
    return &object;
  }

  // Each entry is the names, or the schema, that an object with that key must also have or meet.
  void read_dependencies(const Json& entries, const std::string& path, Rule& rule) {
    expect(entries.is_object(), path, "an object");
    for (const auto& [name, entry] : entries.get_ref<const Json::object_t&>()) {
      const std::string place = child_path(path, name);
      const Rule* then = entry.is_array() ? object_with(names_of(entry, place), place) : rule_for(entry, place);
      rule.conditions.push_back({object_with({name}, place), then, nullptr});
    }
  }

  void read_if(const Json& schema, const Json& when, const std::string& path, Rule& rule) {
    const auto branch = [&](const std::string& key) {
      const Json* found = find(schema, key);
      return found == nullptr ? nullptr : rule_for(*found, child_path(rule.path, key));
    };
    const Rule::Condition condition{rule_for(when, path), branch("then"), branch("else")};
    if (condition.then != nullptr || condition.otherwise != nullptr) rule.conditions.push_back(condition);
  }

  bool read_object(const std::string& key, const Json& value, const std::string& path, Rule& rule) {
    if (key == "minProperties") {
      rule.members.min = count_of(value, path);
    } else if (key == "maxProperties") {
      rule.members.max = count_of(value, path);
    } else if (key == "properties") {
      expect(value.is_object(), path, "an object");
      std::vector<std::string>& names = rule.names.emplace();
      for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
        names.push_back(name);
        rule.properties[name] = rule_for(member, child_path(path, name));
      }
    } else if (key == "patternProperties") {
      expect(value.is_object(), path, "an object");
      for (const auto& [pattern, member] : value.get_ref<const Json::object_t&>()) {
        rule.pattern_properties.push_back(
            {{pattern, child_path(path, pattern)}, rule_for(member, child_path(path, pattern))});
      }
    } else if (key == "required") {
      rule.required = names_of(value, path);
    } else if (key == "dependencies" || key == "dependentRequired" || key == "dependentSchemas") {
      read_dependencies(value, path, rule);
    } else if (key == "additionalProperties") {
      rule.additional = rule_for(value, path);
    } else if (key == "propertyNames") {
      rule.property_names = rule_for(value, path);
    } else {
      return false;
    }
    return true;
  }

  void read_general(const Json& schema, const std::string& key, const Json& value, const std::string& path,
                    Rule& rule) {
    if (key == "type") {
      read_type(value, path, rule);
    } else if (key == "$ref") {
      rule.all_of.push_back(resolve(text_of(value, path), path));
    } else if (key == "const") {
      rule.all_of.push_back(constant(value, path));
    } else if (key == "enum") {
      rule.any_of.push_back(enumeration(value, path));
    } else if (key == "allOf") {
      for (const Rule* part : rules_for(value, path)) rule.all_of.push_back(part);
    } else if (key == "anyOf" || key == "oneOf") {
      rule.any_of.push_back({rules_for(value, path), key == "oneOf"});
    } else if (key == "not" && allows_all(value)) {
      rule.kinds = 0;  // how zod says "never"
    } else if (key == "not") {
      rule.conditions.push_back({rule_for(value, path), &add(path, 0), nullptr});
    } else if (key == "if") {
      read_if(schema, value, path, rule);
    } else if (std::find(kUnenforceable.begin(), kUnenforceable.end(), key) != kUnenforceable.end()) {
      if (key.starts_with("unevaluated") && allows_all(value)) return;
      refuse(path, "this keyword cannot be enforced");
    }
  }

  void read_rule(const Json& schema, Rule& outer) {
    if (schema == false) outer.kinds = 0;
    if (schema.is_boolean()) return;
    expect(schema.is_object(), outer.path, "a schema: an object, true or false");
    const Json* nullable = find(schema, "nullable");
    Rule& rule = nullable != nullptr && *nullable == true ? add(outer.path) : outer;
    if (&rule != &outer) outer.any_of.push_back({{&rule, &add(outer.path, bit(Kind::kNull))}});
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
      budget_.spend(kKeywordSteps);
      const std::string path = child_path(rule.path, key);
      if (read_number(schema, key, value, path, rule)) rule.mentioned |= bit(Kind::kNumber);
      if (read_string(schema, key, value, path, rule)) rule.mentioned |= bit(Kind::kString);
      if (read_array(schema, key, value, path, rule)) rule.mentioned |= bit(Kind::kArray);
      if (read_object(key, value, path, rule)) rule.mentioned |= bit(Kind::kObject);
      read_general(schema, key, value, path, rule);
    }
  }

  const Json& root_;
  std::string name_;
  Budget& budget_;
  Notes& notes_;
  std::map<std::string, const Json*> anchors_;
  std::map<const Json*, std::map<std::string_view, const Json*>> members_;
  std::deque<Rule> rules_;
  std::map<const Json*, Rule*> rule_of_schema_;
  std::deque<std::pair<const Json*, Rule*>> pending_;
};

Json parse(std::string_view schema) {
  const std::string field = "json_schema";
  try {
    return parse_ordered_json(schema, field);
  } catch (const Error& error) {
    throw InvalidArgument(field, std::string(error.what()).substr(field.size() + 2));
  }
}

}  // namespace

std::deque<Rule> read_rules(std::string_view schema, const std::string& name, Budget& budget, Notes& notes) {
  budget.enter("#");
  budget.spend(2 * schema.size());
  return Reader(parse(schema), name, budget, notes).read();
}

}  // namespace brinco::schema
