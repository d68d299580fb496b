// Each Choice is built from a list of rules that must all hold, which is how allOf is merged. Equal lists share one
// Choice, so recursive schemas terminate.
#include "schema/compiler.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "schema/conjunctions.h"
#include "schema/exclusion.h"
#include "schema/feasibility.h"
#include "schema/regex.h"

namespace brinco::schema {
namespace {

using StringSet = std::shared_ptr<const Automaton>;

constexpr std::size_t kShapeSteps = 80;  // what one shape costs in the compile budget

CountRange intersect_counts(const Rules& rules, CountRange Rule::*field) {
  CountRange all;
  for (const Rule* rule : rules) all = {std::max(all.min, (rule->*field).min), std::min(all.max, (rule->*field).max)};
  return all;
}

class Compiler {
 public:
  Compiler(bool has_conditions, Budget& budget, Notes& notes)
      : budget_(budget), conjunctions_(budget, notes), uses_negation_(has_conditions) {}

  Grammar compile(const Rules& roots) {
    // Negation multiplies alternatives, so a oneOf uses it only for the branches that turn out to overlap.
    for (std::vector<Overlap> overlaps = build(roots); !overlaps.empty(); overlaps = build(roots)) {
      for (const Overlap& overlap : overlaps) conjunctions_.separate_by_negation(overlap);
      uses_negation_ = true;
    }
    budget_.enter("#");
    measure_depths(grammar_, budget_);
    for (const auto& [shape, path] : unique_arrays_) {
      budget_.enter(path);
      const Shape& array = grammar_.shapes[shape];
      if (array.depth == kImpossibleDepth || has_enough_distinct_items(array, grammar_, budget_)) continue;
      refuse(path, "uniqueItems cannot be enforced, since the items may have fewer distinct values than minItems");
    }
    grammar_.has_unique_items = !unique_arrays_.empty();
    for (const Grammar::Root& root : grammar_.roots) {
      if (grammar_.choices[root.choice].depth < kImpossibleDepth) continue;
      refuse(path_of(choice_rules_[innermost_unsatisfiable_choice(grammar_, root.choice)].first),
             "no value meets this schema within the limits on digits and nesting",
             uses_negation_ ? ", and on negation" : "");
    }
    return std::move(grammar_);
  }

 private:
  static std::string path_of(const Rules& rules) { return rules.empty() ? "#" : rules[0]->path; }

  // Builds the grammar from the start. It is usable only if no overlapping branches are returned.
  std::vector<Overlap> build(const Rules& roots) {
    grammar_ = {};
    choice_rules_.clear();
    exclusions_.clear();
    unique_arrays_.clear();
    choices_.clear();
    by_conjunction_.clear();
    strings_.clear();
    coverage_ = Coverage::kOnlyValid;
    for (const Rule* root : roots) grammar_.roots.push_back({choice_for({root})});
    for (std::size_t choice = 0; choice < choice_rules_.size(); ++choice) fill_choice(static_cast<int>(choice));
    return enforce_one_of(exclusions_, grammar_, budget_);
  }

  int choice_for(Rules rules) { return choice_for(std::move(rules), coverage_); }

  int choice_for(Rules rules, Coverage coverage) {
    budget_.spend(kShapeSteps / 4 + 4 * rules.size());
    std::set<const Rule*> seen{nullptr};
    std::erase_if(rules, [&](const Rule* rule) { return !seen.insert(rule).second; });
    const auto [entry, added] =
        choices_.try_emplace({std::move(rules), coverage}, static_cast<int>(choice_rules_.size()));
    if (added) {
      choice_rules_.push_back(entry->first);
      grammar_.choices.emplace_back();
    }
    return entry->second;
  }

  void fill_choice(int number) {
    const Rules rules = choice_rules_[number].first;
    coverage_ = choice_rules_[number].second;
    budget_.enter(path_of(rules));
    Choice choice;
    for (const Conjunction& conjunction : conjunctions_.expand(rules, coverage_)) {
      budget_.spend(kShapeSteps / 4);
      const auto [entry, added] = by_conjunction_.try_emplace({conjunction, coverage_});
      if (added) entry->second = shapes_of(conjunction);
      const Choice& part = entry->second;
      choice.shapes.insert(choice.shapes.end(), part.shapes.begin(), part.shapes.end());
      choice.not_generated.insert(choice.not_generated.end(), part.not_generated.begin(), part.not_generated.end());
    }
    std::sort(choice.shapes.begin(), choice.shapes.end());
    choice.shapes.erase(std::unique(choice.shapes.begin(), choice.shapes.end()), choice.shapes.end());
    const auto is_open_ended = [&](int shape) {
      return grammar_.shapes[shape].text && !grammar_.shapes[shape].from_fixed_list;
    };
    if (std::ranges::count_if(choice.shapes, is_open_ended) > kMaxOpenStrings) {
      refuse(path_of(rules), "it has more than ", kMaxOpenStrings, " kinds of string that are not an enum or const");
    }
    grammar_.choices[number] = std::move(choice);
  }

  Choice shapes_of(const Conjunction& conjunction) {
    const unsigned kinds = common_kinds(conjunction.rules);
    unsigned generated_kinds = 0;
    bool declares_type = false;
    for (const Rule* rule : conjunction.rules) {
      generated_kinds |= rule->mentioned;
      declares_type = declares_type || (rule->kinds != kAllKinds && !rule->derived);
    }
    if (declares_type || generated_kinds == 0) generated_kinds = kinds;
    Choice choice;
    for (int k = 0; k < kKinds; ++k) {
      const auto kind = static_cast<Kind>(k);
      if ((kinds & bit(kind)) == 0) continue;
      const int shape =
          kind == Kind::kString ? string_for(conjunction.rules) : add_shape(make_shape(kind, conjunction.rules));
      ((generated_kinds & bit(kind)) != 0 ? choice.shapes : choice.not_generated).push_back(shape);
      if (grammar_.shapes[shape].unique_items) unique_arrays_.emplace_back(shape, path_of(conjunction.rules));
    }
    for (const auto& [branches, taken] : conjunction.exclusive) {
      Exclusion exclusion{choice.shapes, taken, {}};
      // Without negation both kinds of coverage are the same, and sharing the choices saves work.
      const Coverage coverage = uses_negation_ ? Coverage::kAllValid : Coverage::kOnlyValid;
      for (const Rule* other : branches->rules) {
        budget_.spend(1);
        if (other == taken || conjunctions_.is_separated({taken, other})) continue;
        exclusion.other_branches.emplace_back(other, choice_for({other}, coverage));
      }
      exclusions_.push_back(std::move(exclusion));
    }
    return choice;
  }

  int add_shape(Shape shape) {
    budget_.spend(kShapeSteps);
    grammar_.shapes.push_back(std::move(shape));
    return static_cast<int>(grammar_.shapes.size()) - 1;
  }

  Shape make_shape(Kind kind, const Rules& rules) {
    if (kind == Kind::kArray) return make_array(rules);
    if (kind == Kind::kObject) return make_object(rules);
    Shape shape{.kind = kind};
    for (const Rule* rule : rules) shape.numbers = shape.numbers.intersect(rule->numbers);
    shape.depth = kind == Kind::kNumber && shape.numbers.empty() ? kImpossibleDepth : 0;
    return shape;
  }

  StringSet text_for(const Rule::Pattern& pattern) {
    budget_.spend(pattern.text.size() / 8);
    StringSet& text = patterns_[pattern.text];
    if (!text && pattern.is_format) text = compile_format(pattern.text);
    if (!text) text = std::make_shared<Automaton>(compile_regex(pattern.text, pattern.path, budget_));
    return text;
  }

  StringSet text_for(const std::vector<std::string>& texts) {
    for (const std::string& one : texts) budget_.spend(2 + one.size() / 8);
    StringSet& text = lists_of_texts_[texts];
    if (!text) text = std::make_shared<Automaton>(Automaton::one_of(texts, budget_));
    return text;
  }

  StringSet intersect(const StringSet& a, const StringSet& b) {
    if (a == any_text_) return b;
    StringSet& text = intersections_[{a, b}];
    if (!text) text = std::make_shared<Automaton>(a->intersect(*b, budget_));
    return text;
  }

  StringSet subtract(const StringSet& a, const StringSet& b) {
    StringSet& complement = complements_[b];
    if (!complement) complement = std::make_shared<Automaton>(b->complement(budget_));
    return intersect(a, complement);
  }

  // Equal sets of strings share a shape, so the matcher tracks a key that several alternatives have only once.
  int string_for(const StringSet& text, CountRange length, bool from_fixed_list) {
    const auto [entry, added] = strings_.try_emplace({text, length.min, length.max});
    if (added) {
      LengthLimits lengths(*text, length.min, length.max, budget_);
      const int depth = lengths.can_end(0, 0) ? 0 : kImpossibleDepth;
      entry->second = add_shape({.kind = Kind::kString,
                                 .depth = depth,
                                 .text = text,
                                 .lengths = lengths,
                                 .from_fixed_list = from_fixed_list});
    }
    return entry->second;
  }

  int string_for(const Rules& rules) {
    StringSet text = any_text_;
    bool from_fixed_list = false;
    for (const Rule* rule : rules) {
      if (rule->texts) text = intersect(text, text_for(*rule->texts));
      for (const Rule::Pattern& pattern : rule->patterns) text = intersect(text, text_for(pattern));
      if (!rule->excluded_texts.empty()) text = subtract(text, text_for(rule->excluded_texts));
      for (const Rule::Pattern& pattern : rule->excluded_patterns) text = subtract(text, text_for(pattern));
      from_fixed_list = from_fixed_list || rule->texts.has_value();
    }
    return string_for(text, intersect_counts(rules, &Rule::length), from_fixed_list);
  }

  Shape make_array(const Rules& rules) {
    Shape array{.kind = Kind::kArray, .count = intersect_counts(rules, &Rule::items)};
    std::size_t longest = 0;
    array.unique_items = coverage_ == Coverage::kOnlyValid && std::ranges::any_of(rules, &Rule::unique_items);
    for (const Rule* rule : rules) longest = std::max(longest, rule->prefix.size());
    for (std::size_t i = 0; i <= longest; ++i) {
      Rules item;
      for (const Rule* rule : rules) item.push_back(i < rule->prefix.size() ? rule->prefix[i] : rule->rest);
      (i < longest ? array.prefix.emplace_back() : array.rest) = choice_for(std::move(item));
    }
    return array;
  }

  // The choice for a property's value. `name` is null for an additional property. `matches` tells whether the key
  // matches a pattern of patternProperties.
  template <typename Matches>
  int value_for(const Rules& rules, const std::string* name, const Matches& matches) {
    Rules value;
    for (const Rule* rule : rules) {
      const std::size_t before = value.size();
      if (name != nullptr && rule->properties.contains(*name)) value.push_back(rule->properties.at(*name));
      for (const auto& [pattern, schema] : rule->pattern_properties) {
        if (matches(text_for(pattern))) value.push_back(schema);
      }
      if (value.size() == before) value.push_back(rule->additional);
    }
    return choice_for(std::move(value));
  }

  // The string shape that propertyNames requires of keys, or nothing if no key can satisfy it.
  std::optional<Shape> keys_for(const Rules& rules) {
    Rules names;
    for (const Rule* rule : rules) {
      if (rule->property_names != nullptr) names.push_back(rule->property_names);
    }
    std::vector<Conjunction> conjunctions = conjunctions_.expand(names, coverage_);
    std::erase_if(conjunctions, [](const Conjunction& conjunction) {
      return (common_kinds(conjunction.rules) & bit(Kind::kString)) == 0;
    });
    if (conjunctions.empty()) return std::nullopt;
    if (conjunctions.size() > 1 || !conjunctions[0].exclusive.empty())
      refuse(names[0]->path, "alternatives cannot be enforced here");
    const int shape = string_for(conjunctions[0].rules);
    budget_.spend(static_cast<std::size_t>(grammar_.shapes[shape].lengths.min() + 1) *
                  grammar_.shapes[shape].text->size());
    return grammar_.shapes[shape];
  }

  static bool is_key(const std::optional<Shape>& keys, const std::string& name) {
    const auto length = std::ssize(characters_of(name));
    return keys && keys->text->matches(name) && length >= keys->lengths.min() && length <= keys->lengths.max();
  }

  Shape make_object(const Rules& rules) {
    std::vector<std::string> names;
    std::set<std::string> required;
    for (const Rule* rule : rules) {
      if (rule->names) names.insert(names.end(), rule->names->begin(), rule->names->end());
    }
    for (const Rule* rule : rules) {
      names.insert(names.end(), rule->required.begin(), rule->required.end());
      required.insert(rule->required.begin(), rule->required.end());
      if (!rule->derived) continue;
      for (const auto& [name, value] : rule->properties) names.push_back(name);
    }
    for (const std::string& name : names) budget_.spend(kShapeSteps / 2 + rules.size() + name.size() / 4);
    std::set<std::string> seen;
    std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
    if (names.size() - required.size() >= kMaxShapes) {
      refuse(path_of(rules), "it has more than ", kMaxShapes - 1, " optional properties");
    }

    Shape object{.kind = Kind::kObject,
                 .count = intersect_counts(rules, &Rule::members),
                 .named = static_cast<int>(names.size())};
    // The matcher does not remember additional keys, so they may repeat and cannot count towards minProperties.
    if (object.count.min > std::max<int>(1, std::ssize(required))) {
      refuse(path_of(rules), "minProperties cannot be enforced above 1 or the number of required properties");
    }
    const std::optional<Shape> keys = keys_for(rules);
    for (const std::string& name : names) {
      const auto matches = [&](const StringSet& pattern) {
        budget_.spend(8 + name.size());
        return pattern->matches(name);
      };
      const int value = is_key(keys, name) ? value_for(rules, &name, matches) : choice_for({&nothing_});
      object.members.push_back(
          {string_for(text_for(std::vector{name}), {}, true), value, name, required.contains(name)});
    }
    if (keys) add_additional(rules, *keys, names.empty() ? keys->text : subtract(keys->text, text_for(names)), object);
    return object;
  }

  // Adds a member for the keys that match exactly one pattern, for each pattern, and one for the keys that match none.
  void add_additional(const Rules& rules, const Shape& keys, const StringSet& unnamed, Shape& object) {
    std::vector<StringSet> patterns;
    bool lists_properties = false;
    bool has_additional_keyword = false;
    for (const Rule* rule : rules) {
      for (const auto& [pattern, schema] : rule->pattern_properties) {
        if (std::ranges::count(patterns, text_for(pattern)) == 0) patterns.push_back(text_for(pattern));
        if (patterns.size() == kMaxOpenStrings)
          refuse(pattern.path, "there are over ", kMaxOpenStrings - 1, " patterns");
      }
      lists_properties = lists_properties || rule->names || !rule->pattern_properties.empty();
      has_additional_keyword = has_additional_keyword || rule->additional != nullptr;
    }
    patterns.emplace_back();  // null stands for the keys that match no pattern
    for (const StringSet& own_pattern : patterns) {
      StringSet text = own_pattern ? intersect(unnamed, own_pattern) : unnamed;
      for (const StringSet& other : patterns) {
        if (other && other != own_pattern) text = subtract(text, other);
      }
      object.members.push_back(
          {.key = string_for(text, {keys.lengths.min(), keys.lengths.max()}, false),
           .value = value_for(rules, nullptr, [&](const StringSet& pattern) { return pattern == own_pattern; }),
           .generated = own_pattern || has_additional_keyword || !lists_properties});
    }
  }

  Budget& budget_;
  ConjunctionBuilder conjunctions_;
  bool uses_negation_;
  Coverage coverage_ = Coverage::kOnlyValid;  // of the choice that is being filled in
  Grammar grammar_;
  std::vector<std::pair<Rules, Coverage>> choice_rules_;  // what each choice was made from
  std::vector<Exclusion> exclusions_;
  std::vector<std::pair<int, std::string>> unique_arrays_;  // each one's shape and path
  const Rule nothing_{.path = "#", .kinds = 0};
  const StringSet any_text_ = std::make_shared<Automaton>(Automaton::any_text());

  // Caches of the results, keyed by their inputs.
  std::map<std::pair<Rules, Coverage>, int> choices_;
  std::map<std::pair<Conjunction, Coverage>, Choice> by_conjunction_;
  std::map<std::string, StringSet> patterns_;
  std::map<std::vector<std::string>, StringSet> lists_of_texts_;
  std::map<std::pair<StringSet, StringSet>, StringSet> intersections_;
  std::map<StringSet, StringSet> complements_;
  std::map<std::tuple<StringSet, int, int>, int> strings_;
};

}  // namespace

Grammar compile_rules(const Rules& roots, bool has_conditions, Budget& budget, Notes& notes) {
  return Compiler(has_conditions, budget, notes).compile(roots);
}

}  // namespace brinco::schema
