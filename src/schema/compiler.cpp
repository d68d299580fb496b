// Compiles rules (rules.h) into a grammar (grammar.h). Each Choice is built from a list of rules that must all hold,
// which is how allOf is merged. Equal lists share one Choice, so recursive schemas terminate.
#include <algorithm>
#include <set>
#include <tuple>

#include "schema/exclusion.h"
#include "schema/grammar.h"
#include "schema/regex.h"

namespace brinco::schema {
namespace {

using Rules = std::vector<const Rule*>;
using StringSet = std::shared_ptr<const Automaton>;

constexpr int kMaxReferences = 128;       // consecutive references with no array or object between them
constexpr std::size_t kShapeSteps = 200;  // what one shape costs in the compile budget

// One term of a list of rules in disjunctive normal form: the rules that must hold once a branch of each anyOf and
// oneOf has been picked.
struct Conjunction {
  Rules rules;
  std::vector<std::pair<const Rule::Branches*, const Rule*>> exclusive;  // each oneOf, and the branch taken

  bool operator<(const Conjunction& other) const {
    return std::tie(rules, exclusive) < std::tie(other.rules, other.exclusive);
  }
};

CountRange intersect_counts(const Rules& rules, CountRange Rule::*field) {
  CountRange all;
  for (const Rule* rule : rules) all = {std::max(all.min, (rule->*field).min), std::min(all.max, (rule->*field).max)};
  return all;
}

unsigned common_kinds(const Rules& rules) {
  unsigned kinds = kAllKinds;
  for (const Rule* rule : rules) kinds &= rule->kinds;
  return kinds;
}

class Compiler {
 public:
  Grammar compile(const Rules& roots) {
    for (const Rule* root : roots) grammar_.roots.push_back({choice_for({root})});
    for (std::size_t choice = 0; choice < choice_rules_.size(); ++choice) fill_choice(static_cast<int>(choice));
    enforce_one_of(exclusions_, grammar_, budget_);
    budget_.enter("#");
    for (Shape& shape : grammar_.shapes) count_required_members(shape);
    measure_depths();
    for (const Grammar::Root& root : grammar_.roots) {
      if (grammar_.choices[root.choice].depth < kImpossibleDepth) continue;
      refuse(path_of(choice_rules_[innermost_unsatisfiable_choice(root.choice)]),
             "no value meets this schema within the limits on digits and nesting");
    }
    return std::move(grammar_);
  }

 private:
  static std::string path_of(const Rules& rules) { return rules.empty() ? "#" : rules[0]->path; }

  int choice_for(Rules rules) {
    budget_.spend(kShapeSteps / 4 + 4 * rules.size());
    std::set<const Rule*> seen{nullptr};
    std::erase_if(rules, [&](const Rule* rule) { return !seen.insert(rule).second; });
    const auto [entry, added] = choices_.try_emplace(rules, static_cast<int>(choice_rules_.size()));
    if (added) {
      choice_rules_.push_back(std::move(rules));
      grammar_.choices.emplace_back();
    }
    return entry->second;
  }

  // Adds `rule` to each conjunction. A conjunction splits into one for each branch of an anyOf or oneOf, and is dropped
  // if no type satisfies it.
  std::vector<Conjunction> conjoin(std::vector<Conjunction> conjunctions, const Rule& rule, int depth) {
    if (depth > kMaxReferences) refuse(rule.path, "references run in a circle, or over ", kMaxReferences, " in a row");
    budget_.spend(8);
    for (Conjunction& conjunction : conjunctions) {
      budget_.spend(8 + conjunction.rules.size() + conjunction.exclusive.size());
      const bool constrains_value = rule.kinds != kAllKinds || rule.mentioned != 0 || rule.numbers.step != 1;
      if (constrains_value && std::ranges::count(conjunction.rules, &rule) == 0) conjunction.rules.push_back(&rule);
    }
    std::erase_if(conjunctions, [](const Conjunction& conjunction) { return common_kinds(conjunction.rules) == 0; });
    for (const Rule* part : rule.all_of) conjunctions = conjoin(std::move(conjunctions), *part, depth + 1);
    for (const Rule::Branches& branches : rule.any_of) {
      std::vector<Conjunction> all;
      for (const Rule* branch : branches.rules) {
        for (Conjunction& conjunction : conjoin(conjunctions, *branch, depth + 1)) {
          if (branches.exclusive) conjunction.exclusive.emplace_back(&branches, branch);
          all.push_back(std::move(conjunction));
        }
        if (all.size() > kMaxShapes) refuse(rule.path, "it has more than ", kMaxShapes, " alternatives");
      }
      conjunctions = std::move(all);
    }
    return conjunctions;
  }

  std::vector<Conjunction> conjunctions_of(const Rules& rules) {
    std::vector<Conjunction> conjunctions(1);
    for (const Rule* rule : rules) conjunctions = conjoin(std::move(conjunctions), *rule, 0);
    return conjunctions;
  }

  void fill_choice(int number) {
    const Rules rules = choice_rules_[number];
    budget_.enter(path_of(rules));
    Choice choice;
    for (const Conjunction& conjunction : conjunctions_of(rules)) {
      if (!by_conjunction_.contains(conjunction)) by_conjunction_.emplace(conjunction, shapes_of(conjunction));
      const Choice& part = by_conjunction_.at(conjunction);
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
    for (const Rule* rule : conjunction.rules) generated_kinds |= rule->mentioned;
    if (kinds != kAllKinds || generated_kinds == 0) generated_kinds = kinds;
    Choice choice;
    for (int k = 0; k < kKinds; ++k) {
      const auto kind = static_cast<Kind>(k);
      if ((kinds & bit(kind)) == 0) continue;
      const int shape =
          kind == Kind::kString ? string_for(conjunction.rules) : add_shape(make_shape(kind, conjunction.rules));
      ((generated_kinds & bit(kind)) != 0 ? choice.shapes : choice.not_generated).push_back(shape);
    }
    for (const auto& [branches, taken] : conjunction.exclusive) {
      Exclusion exclusion{choice.shapes, {}, taken->path};
      for (const Rule* other : branches->rules) {
        if (other != taken) exclusion.other_branches.push_back(choice_for({other}));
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
    if (!text) text = std::make_shared<Automaton>(compile_regex(pattern.text, pattern.path, budget_));
    return text;
  }

  StringSet text_for(const std::vector<std::string>& texts) {
    for (const std::string& one : texts) budget_.spend(1 + one.size());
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
    return intersect(a, std::make_shared<Automaton>(b->complement(budget_)));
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
      from_fixed_list = from_fixed_list || rule->texts.has_value();
    }
    return string_for(text, intersect_counts(rules, &Rule::length), from_fixed_list);
  }

  Shape make_array(const Rules& rules) {
    Shape array{.kind = Kind::kArray, .count = intersect_counts(rules, &Rule::items)};
    std::size_t longest = 0;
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
    std::vector<Conjunction> conjunctions = conjunctions_of(names);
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
    }
    for (const std::string& name : names) budget_.spend(kShapeSteps / 4 + name.size());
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

  void count_required_members(Shape& shape) const {
    int left = 0;
    for (auto member = shape.members.rbegin(); member != shape.members.rend(); ++member) {
      member->required_left = left += member->required ? 1 : 0;
      member->generated = member->generated && grammar_.shapes[member->key].depth == 0;
    }
  }

  int min_content_depth(const Shape& shape) const {
    if (shape.count.min > shape.count.max) return kImpossibleDepth;
    int depth = 0;
    if (shape.kind == Kind::kArray) {
      for (int i = 0; i < std::min<int>(shape.count.min, std::ssize(shape.prefix) + 1); ++i) {
        depth = std::max(depth, grammar_.choices[shape.item(i)].depth);
      }
      return depth;
    }
    int shallowest = kImpossibleDepth;
    for (const Member& member : shape.members) {
      if (member.required_left > shape.count.max) return kImpossibleDepth;
      if (member.required) depth = std::max(depth, grammar_.choices[member.value].depth);
      if (member.generated) shallowest = std::min(shallowest, grammar_.choices[member.value].depth);
    }
    return shape.count.min > 0 ? std::max(depth, shallowest) : depth;
  }

  // Finds the minimum nesting depth of every shape and choice. Depths only decrease, and each iteration fixes one more
  // level, so the loop ends.
  void measure_depths() {
    for (bool changed = true; changed;) {
      changed = false;
      for (Shape& shape : grammar_.shapes) {
        budget_.spend(1 + shape.members.size() + shape.prefix.size());
        if (shape.kind >= Kind::kArray) shape.depth = std::min(kImpossibleDepth, min_content_depth(shape) + 1);
      }
      for (Choice& choice : grammar_.choices) {
        budget_.spend(1 + choice.shapes.size());
        for (const int shape : choice.shapes) {
          changed = changed || grammar_.shapes[shape].depth < choice.depth;
          choice.depth = std::min(choice.depth, grammar_.shapes[shape].depth);
        }
      }
    }
  }

  // For the error message of an unsatisfiable schema: the innermost choice that makes it so.
  int innermost_unsatisfiable_choice(int choice) const {
    for (int depth = 0; depth < kMaxDepth && grammar_.choices[choice].shapes.size() == 1; ++depth) {
      const std::vector<Member>& members = grammar_.shapes[grammar_.choices[choice].shapes[0]].members;
      const auto found = std::find_if(members.begin(), members.end(), [&](const Member& member) {
        return member.required && grammar_.choices[member.value].depth == kImpossibleDepth;
      });
      if (found == members.end()) break;
      choice = found->value;
    }
    return choice;
  }

  Budget budget_;
  Grammar grammar_;
  std::vector<Rules> choice_rules_;  // the rules that each choice was made from
  std::vector<Exclusion> exclusions_;
  const Rule nothing_{.path = "#", .kinds = 0};
  const StringSet any_text_ = std::make_shared<Automaton>(Automaton::any_text());

  // Caches of the results, keyed by their inputs.
  std::map<Rules, int> choices_;
  std::map<Conjunction, Choice> by_conjunction_;
  std::map<std::string, StringSet> patterns_;
  std::map<std::vector<std::string>, StringSet> lists_of_texts_;
  std::map<std::pair<StringSet, StringSet>, StringSet> intersections_;
  std::map<std::tuple<StringSet, int, int>, int> strings_;
};

void check_limits(const ReplyRules& reply) {
  constexpr std::size_t kMaxTriggerBytes = 64 << 10;
  if (reply.after.size() > kMaxMarkerBytes) {
    throw InvalidArgument("json_after", cat("it has over ", kMaxMarkerBytes, " bytes"));
  }
  if (reply.triggers.size() > kMaxTriggers) refuse("#", "there are over ", kMaxTriggers, " triggers");
  if (reply.triggers.empty() && (reply.required || (reply.schema.empty() && !reply.free_text))) {
    refuse("#", "a trigger must come, but there is none");
  }
  std::size_t schema_bytes = reply.schema.size();
  std::size_t trigger_bytes = 0;
  for (const Trigger& trigger : reply.triggers) {
    if (trigger.open.empty()) refuse("#", "a trigger is empty");
    schema_bytes += trigger.schema.size();
    trigger_bytes += trigger.open.size() + trigger.close.size();
  }
  if (trigger_bytes > kMaxTriggerBytes) refuse("#", "the triggers have over ", kMaxTriggerBytes, " bytes");
  if (schema_bytes > kMaxSchemaBytes)
    throw InvalidArgument("json_schema", cat("it has over ", kMaxSchemaBytes, " bytes"));
}

}  // namespace

Grammar compile(const ReplyRules& reply) {
  check_limits(reply);
  const bool has_untriggered_value = !reply.schema.empty() && !reply.required;
  std::deque<std::deque<Rule>> documents;
  std::vector<std::string> openings;
  for (const Trigger& trigger : reply.triggers) {
    documents.push_back(read_rules(trigger.schema, trigger.name));
    openings.push_back(trigger.open);
  }
  if (has_untriggered_value) documents.push_back(read_rules(reply.schema, ""));
  Rules roots;
  for (const std::deque<Rule>& document : documents) roots.push_back(&document.front());

  Grammar grammar = Compiler().compile(roots);
  for (std::size_t i = 0; i < reply.triggers.size(); ++i) grammar.roots[i].close = reply.triggers[i].close;
  if (has_untriggered_value) grammar.untriggered_root = static_cast<int>(reply.triggers.size());
  grammar.after = MarkerTrie({reply.after});
  grammar.triggers = MarkerTrie(openings);
  grammar.free_text = reply.free_text && reply.schema.empty();
  grammar.required = reply.required;
  grammar.single = reply.single;
  return grammar;
}

Grammar compile(std::string_view schema) {
  if (schema.empty()) refuse("#", "it is empty");
  return compile(ReplyRules{.schema = std::string(schema)});
}

}  // namespace brinco::schema
