#include "schema/negation.h"

namespace brinco::schema {
namespace {

// No reply is made to fail a maximum above this, since it would have to be longer still.
constexpr int kLargestMaximumToExceed = 4096;

}  // namespace

const Rule& Negations::of(const Rule& rule) {
  const Rule* result = queue(&rule);
  for (; !pending_.empty(); pending_.pop_front()) {
    const auto [source, negation] = pending_.front();
    if (source->kinds != kAllKinds) add_way_to_fail(*negation, kAllKinds & ~source->kinds);
    negate_scalars(*source, *negation);
    negate_array(*source, *negation);
    negate_object(*source, *negation);
    negate_combinations(*source, *negation);
  }
  return *result;
}

Rule& Negations::add(const Rule& source, unsigned kinds) {
  budget_.spend(kRuleSteps);
  return rules_.emplace_back(Rule{.path = source.path, .kinds = kinds, .derived = true});
}

Rule& Negations::add_way_to_fail(Rule& negation, unsigned kinds) {
  Rule& way = add(negation, kinds);
  negation.any_of[0].rules.push_back(&way);
  return way;
}

// The negation is filled in later, which allows circular references. A null rule stands for one that allows any value.
const Rule* Negations::queue(const Rule* rule) {
  if (rule == nullptr) return &nothing_;
  Rule*& negation = negation_of_[rule];
  if (negation == nullptr) {
    negation = &add(*rule, kAllKinds);
    negation->any_of.emplace_back();
    pending_.emplace_back(rule, negation);
  }
  return negation;
}

void Negations::negate_scalars(const Rule& rule, Rule& negation) {
  for (const NumberSet& numbers : rule.failing_numbers) add_way_to_fail(negation, bit(Kind::kNumber)).numbers = numbers;
  const bool has_step = rule.numbers.step != 1 && rule.numbers.min != rule.numbers.max;
  if (has_step && (rule.kinds & bit(Kind::kNumber)) != 0) negation.incomplete = true;

  const auto add_string = [&]() -> Rule& { return add_way_to_fail(negation, bit(Kind::kString)); };
  if (rule.length.min > 0) add_string().length.max = rule.length.min - 1;
  if (rule.length.max <= kLargestMaximumToExceed) add_string().length.min = rule.length.max + 1;
  if (rule.texts) add_string().excluded_texts = *rule.texts;
  for (const Rule::Pattern& pattern : rule.patterns) {
    // A format's pattern covers only some of its strings, so a string outside the pattern may still have the format.
    if (pattern.is_format) {
      negation.incomplete = true;
    } else {
      add_string().excluded_patterns.push_back(pattern);
    }
  }
}

void Negations::negate_array(const Rule& rule, Rule& negation) {
  const auto add_array = [&]() -> Rule& { return add_way_to_fail(negation, bit(Kind::kArray)); };
  const auto add_failing_item = [&](std::size_t index, const Rule* item) {
    budget_.spend(index);
    Rule& array = add_array();
    array.items.min = static_cast<int>(index) + 1;
    array.prefix.resize(index);
    array.prefix.push_back(queue(item));
  };
  if (rule.items.min > 0) add_array().items.max = rule.items.min - 1;
  if (rule.items.max <= kLargestMaximumToExceed) add_array().items.min = rule.items.max + 1;
  for (std::size_t i = 0; i < rule.prefix.size(); ++i) add_failing_item(i, rule.prefix[i]);
  if (rule.rest != nullptr) add_failing_item(rule.prefix.size(), rule.rest);  // a later item could fail instead
  if (rule.rest != nullptr || rule.unique_items) negation.incomplete = true;
}

void Negations::negate_object(const Rule& rule, Rule& negation) {
  const auto add_object = [&]() -> Rule& { return add_way_to_fail(negation, bit(Kind::kObject)); };
  if (rule.members.min > 0) add_object().members.max = rule.members.min - 1;
  if (rule.members.max == 0) add_object().members.min = 1;
  for (const std::string& name : rule.required) add_object().properties[name] = &nothing_;
  for (const auto& [name, value] : rule.properties) {
    Rule& object = add_object();
    object.required = {name};
    object.properties[name] = queue(value);
  }
  const bool limits_count = rule.members.max > 0 && rule.members.max < LengthLimits::kUnlimited;
  if (limits_count || rule.additional != nullptr || rule.property_names != nullptr ||
      !rule.pattern_properties.empty()) {
    negation.incomplete = true;
  }
}

void Negations::negate_combinations(const Rule& rule, Rule& negation) {
  for (const Rule* part : rule.all_of) negation.any_of[0].rules.push_back(queue(part));
  for (const Rule::Branches& branches : rule.any_of) {
    Rule& none = add_way_to_fail(negation, kAllKinds);
    for (const Rule* branch : branches.rules) none.all_of.push_back(queue(branch));
    if (branches.exclusive) negation.incomplete = true;  // meeting two branches also fails
  }
  for (const auto& [when, then, otherwise] : rule.conditions) {
    if (then != nullptr) add_way_to_fail(negation, kAllKinds).all_of = {when, queue(then)};
    if (otherwise != nullptr) add_way_to_fail(negation, kAllKinds).all_of = {queue(when), queue(otherwise)};
  }
}

}  // namespace brinco::schema
