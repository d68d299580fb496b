#include "schema/conjunctions.h"

#include <algorithm>

#include "schema/grammar.h"

namespace brinco::schema {
namespace {

constexpr int kMaxReferences = 128;  // consecutive references with no array or object between them

// Each independent condition doubles the alternatives, so only this many are kept.
constexpr std::size_t kMaxConditionalAlternatives = 64;

constexpr int kMaxOutlineDepth = 8;     // references that are followed to find a tag's values
constexpr std::size_t kTextSteps = 10;  // what copying one string of an outline costs in the compile budget

}  // namespace

unsigned common_kinds(const Rules& rules) {
  unsigned kinds = kAllKinds;
  for (const Rule* rule : rules) kinds &= rule->kinds;
  return kinds;
}

std::vector<Conjunction> ConjunctionBuilder::expand(const Rules& rules, Coverage coverage) {
  coverage_ = coverage;
  Conjunctions conjunctions(1);
  for (const Rule* rule : rules) conjunctions = conjoin(std::move(conjunctions), *rule, 0);
  return conjunctions;
}

// Adds `rule` to each conjunction. A conjunction splits into one for each branch, and is dropped if it plainly has no
// value.
auto ConjunctionBuilder::conjoin(Conjunctions conjunctions, const Rule& rule, int depth) -> Conjunctions {
  if (depth > kMaxReferences) refuse(rule.path, "references run in a circle, or over ", kMaxReferences, " in a row");
  budget_.spend(4);
  if (conjunctions.empty()) return conjunctions;
  if (rule.incomplete) notes_.add(rule.path, "some of the values that must fail this schema are never written");
  const bool constrains_value = rule.kinds != kAllKinds || rule.mentioned != 0 || rule.numbers.step != 1;
  for (Conjunction& conjunction : conjunctions) {
    budget_.spend(6 + (conjunction.rules.size() + conjunction.exclusive.size()) / 2);
    if (constrains_value && std::ranges::count(conjunction.rules, &rule) == 0) conjunction.rules.push_back(&rule);
  }
  std::erase_if(conjunctions, [&](const Conjunction& conjunction) {
    return common_kinds(conjunction.rules) == 0 || (open_conditions_ > 0 && contradicts(conjunction.rules, rule));
  });
  for (const Rule* part : rule.all_of) conjunctions = conjoin(std::move(conjunctions), *part, depth + 1);
  for (const Rule::Branches& branches : rule.any_of)
    conjunctions = conjoin_branches(conjunctions, rule, branches, depth + 1);
  if (coverage_ == Coverage::kAllValid) return conjunctions;
  for (const Rule::Condition& condition : rule.conditions)
    conjunctions = conjoin_condition(conjunctions, condition, depth + 1);
  return conjunctions;
}

auto ConjunctionBuilder::conjoin_branches(const Conjunctions& conjunctions, const Rule& rule,
                                          const Rule::Branches& branches, int depth) -> Conjunctions {
  const bool exclusive = branches.exclusive && coverage_ == Coverage::kOnlyValid;
  std::vector<Conjunctions> groups;
  std::size_t total = 0;
  for (const Rule* branch : branches.rules) {
    Conjunctions& group = groups.emplace_back(conjoin(conjunctions, *branch, depth));
    if (exclusive) {
      for (auto overlap = overlaps_.lower_bound({branch, nullptr});
           overlap != overlaps_.end() && overlap->first == branch; ++overlap) {
        group = conjoin_negation(std::move(group), *overlap->second, depth);
      }
      for (Conjunction& conjunction : group) conjunction.exclusive.emplace_back(&branches, branch);
    }
    total += group.size();
    if (total > kMaxShapes && !rule.derived) refuse(rule.path, "it has more than ", kMaxShapes, " alternatives");
  }
  if (rule.derived) return merge_within_limit(std::move(groups), rule.path);
  Conjunctions all;
  for (Conjunctions& group : groups) std::ranges::move(group, std::back_inserter(all));
  return all;
}

auto ConjunctionBuilder::conjoin_condition(const Conjunctions& conjunctions, const Rule::Condition& condition,
                                           int depth) -> Conjunctions {
  const auto and_then = [&](Conjunctions given, const Rule* rule) {
    return rule == nullptr ? std::move(given) : conjoin(std::move(given), *rule, depth);
  };
  ++open_conditions_;
  std::vector<Conjunctions> groups;
  const bool may_hold = condition.then == nullptr || condition.then->kinds != 0;
  if (may_hold) groups.push_back(and_then(conjoin(conjunctions, *condition.when, depth), condition.then));
  groups.push_back(and_then(conjoin_negation(conjunctions, *condition.when, depth), condition.otherwise));
  --open_conditions_;
  return merge_within_limit(std::move(groups), condition.when->path);
}

auto ConjunctionBuilder::conjoin_negation(Conjunctions conjunctions, const Rule& rule, int depth) -> Conjunctions {
  ++open_conditions_;
  conjunctions = conjoin(std::move(conjunctions), negations_.of(rule), depth);
  --open_conditions_;
  return conjunctions;
}

// Takes from the groups in turn, so that none is lost entirely. The result may be as large as the largest group, so
// the limit never cuts alternatives that the schema itself lists.
auto ConjunctionBuilder::merge_within_limit(std::vector<Conjunctions> groups, const std::string& path) -> Conjunctions {
  std::size_t limit = kMaxConditionalAlternatives;
  for (const Conjunctions& group : groups) limit = std::max(limit, group.size());
  Conjunctions all;
  for (std::size_t turn = 0; !groups.empty(); ++turn) {
    std::erase_if(groups, [&](const Conjunctions& group) { return group.size() == turn; });
    for (Conjunctions& group : groups) all.push_back(std::move(group[turn]));
  }
  if (all.size() > limit) {
    notes_.add(path, "the conditions allow too many combinations, so some are never written");
    all.resize(limit);
  }
  return all;
}

// Whether `added`, which is among `rules`, leaves them without a value. False may mean that it was not noticed.
bool ConjunctionBuilder::contradicts(const Rules& rules, const Rule& added) {
  const unsigned kinds = common_kinds(rules);
  if (kinds == bit(Kind::kNumber)) {
    budget_.spend(4 * rules.size());
    NumberSet numbers;
    for (const Rule* rule : rules) numbers = numbers.intersect(rule->numbers);
    return numbers.empty();
  }
  if (kinds != bit(Kind::kObject)) return false;
  const auto lacks_value = [&](const std::string& name) { return lacks_required_value(rules, name); };
  return std::ranges::any_of(added.required, lacks_value) ||
         std::ranges::any_of(added.properties, [&](const auto& property) { return lacks_value(property.first); });
}

bool ConjunctionBuilder::lacks_required_value(const Rules& rules, const std::string& name) {
  const auto requires_it = [&](const Rule* rule) {
    budget_.spend((1 + rule->required.size()) * (1 + name.size() / 64));
    return std::ranges::count(rule->required, name) > 0;
  };
  if (std::ranges::none_of(rules, requires_it)) return false;
  Outline values;
  for (const Rule* rule : rules) {
    const auto listed = rule->properties.find(name);
    const Rule* unlisted = rule->pattern_properties.empty() ? rule->additional : nullptr;
    const Rule* value = listed == rule->properties.end() ? unlisted : listed->second;
    if (value == nullptr) continue;
    const Outline& outline = outline_of(*value, 0);
    budget_.spend(4 + kTextSteps * outline.texts.size() + values.texts.size());
    values.intersect(outline);
  }
  return values.kinds == 0;
}

auto ConjunctionBuilder::outline_of(const Rule& rule, int depth) -> const Outline& {
  // A new entry allows everything until it is filled in, which is a safe answer for a circular reference.
  const auto [entry, added] = outlines_.try_emplace(&rule);
  if (!added || depth > kMaxOutlineDepth) return entry->second;
  const auto part = [&](const Rule* other) -> const Outline& {
    const Outline& outline = outline_of(*other, depth + 1);
    budget_.spend(kTextSteps * (1 + outline.texts.size()));
    return outline;
  };
  const std::vector<std::string>& texts = rule.texts ? *rule.texts : rule.excluded_texts;
  budget_.spend(kTextSteps * (1 + texts.size()));
  Outline outline{rule.kinds, rule.texts.has_value(), {texts.begin(), texts.end()}};
  for (const Rule* other : rule.all_of) {
    budget_.spend(outline.texts.size());
    outline.intersect(part(other));
  }
  for (const Rule::Branches& branches : rule.any_of) {
    Outline any{.kinds = 0};
    for (const Rule* branch : branches.rules) {
      budget_.spend(any.texts.size());
      any.unite(part(branch));
    }
    outline.intersect(any);
  }
  return entry->second = std::move(outline);
}

void ConjunctionBuilder::Outline::intersect(const Outline& other) {
  kinds &= other.kinds;
  if (only_listed) {
    std::erase_if(texts, [&](const std::string& text) { return other.texts.contains(text) != other.only_listed; });
  } else if (other.only_listed) {
    const std::set<std::string> forbidden = std::exchange(texts, other.texts);
    std::erase_if(texts, [&](const std::string& text) { return forbidden.contains(text); });
    only_listed = true;
  } else {
    texts.insert(other.texts.begin(), other.texts.end());
  }
  if (only_listed && texts.empty()) kinds &= ~bit(Kind::kString);
}

void ConjunctionBuilder::Outline::unite(const Outline& other) {
  const unsigned all_kinds = kinds | other.kinds;
  if ((kinds & bit(Kind::kString)) == 0) {
    *this = other;
  } else if ((other.kinds & bit(Kind::kString)) != 0) {
    Outline opposite = other;  // De Morgan's law
    opposite.invert_texts();
    invert_texts();
    intersect(opposite);
    invert_texts();
  }
  kinds = all_kinds;
}

}  // namespace brinco::schema
