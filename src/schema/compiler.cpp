// From rules to shapes. A choice stands for a list of rules that all hold, and is made once for each such list, which
// is what merges allOf and ends recursion.
#include <algorithm>
#include <set>
#include <tuple>

#include "schema/exclusion.h"
#include "schema/grammar.h"
#include "schema/regex.h"

namespace brinco::schema {
namespace {

using Rules = std::vector<const Rule*>;
using Text = std::shared_ptr<const Automaton>;

constexpr int kMaxReferences = 128;  // in a row, without an array or object between them
constexpr std::size_t kShapeSteps = 200;

// One way to meet a list of rules: a branch has been taken from each anyOf and oneOf.
struct Way {
  Rules rules;
  std::vector<std::pair<const Rule::Branches*, const Rule*>> exclusive;  // each oneOf, and the branch taken

  bool operator<(const Way& other) const { return std::tie(rules, exclusive) < std::tie(other.rules, other.exclusive); }
};

Counts common(const Rules& rules, Counts Rule::*field) {
  Counts all;
  for (const Rule* rule : rules)
    all = {std::max(all.least, (rule->*field).least), std::min(all.most, (rule->*field).most)};
  return all;
}

unsigned common_kinds(const Rules& rules) {
  unsigned kinds = kAllKinds;
  for (const Rule* rule : rules) kinds &= rule->kinds;
  return kinds;
}

class Compiler {
 public:
  Grammar compile(const Rule& root) {
    choice_for({&root});
    for (std::size_t choice = 0; choice < lists_.size(); ++choice) fill(static_cast<int>(choice));
    enforce(exclusions_, grammar_, budget_);
    budget_.enter(root.path);
    for (Shape& shape : grammar_.shapes) count_required(shape);
    measure_depths();
    if (grammar_.choices[0].depth == kNever) {
      refuse(path_of(lists_[culprit()]), "no value meets this schema within the limits on digits and nesting");
    }
    return std::move(grammar_);
  }

 private:
  static std::string path_of(const Rules& rules) { return rules.empty() ? "#" : rules[0]->path; }

  int choice_for(Rules rules) {
    budget_.spend(kShapeSteps / 4 + 4 * rules.size());
    std::set<const Rule*> seen{nullptr};
    std::erase_if(rules, [&](const Rule* rule) { return !seen.insert(rule).second; });
    const auto [entry, added] = choices_.try_emplace(rules, static_cast<int>(lists_.size()));
    if (added) {
      lists_.push_back(std::move(rules));
      grammar_.choices.emplace_back();
    }
    return entry->second;
  }

  // Returns the ways in which `rule` holds as well.
  std::vector<Way> with(std::vector<Way> ways, const Rule& rule, int depth) {
    if (depth > kMaxReferences) refuse(rule.path, "references run in a circle, or over ", kMaxReferences, " in a row");
    budget_.spend(8);
    for (Way& way : ways) {
      budget_.spend(8 + way.rules.size() + way.exclusive.size());
      const bool says_something = rule.kinds != kAllKinds || rule.mentioned != 0 || rule.numbers.step != 1;
      if (says_something && std::ranges::count(way.rules, &rule) == 0) way.rules.push_back(&rule);
    }
    std::erase_if(ways, [](const Way& way) { return common_kinds(way.rules) == 0; });
    for (const Rule* part : rule.all_of) ways = with(std::move(ways), *part, depth + 1);
    for (const Rule::Branches& branches : rule.any_of) {
      std::vector<Way> all;
      for (const Rule* branch : branches.rules) {
        for (Way& way : with(ways, *branch, depth + 1)) {
          if (branches.exclusive) way.exclusive.emplace_back(&branches, branch);
          all.push_back(std::move(way));
        }
        if (all.size() > kMaxShapes) refuse(rule.path, "it has more than ", kMaxShapes, " alternatives");
      }
      ways = std::move(all);
    }
    return ways;
  }

  std::vector<Way> ways_of(const Rules& rules) {
    std::vector<Way> ways(1);
    for (const Rule* rule : rules) ways = with(std::move(ways), *rule, 0);
    return ways;
  }

  void fill(int number) {
    const Rules rules = lists_[number];
    budget_.enter(path_of(rules));
    Choice choice;
    for (const Way& way : ways_of(rules)) {
      if (!by_way_.contains(way)) by_way_.emplace(way, shapes_of(way));
      const Choice& part = by_way_.at(way);
      choice.shapes.insert(choice.shapes.end(), part.shapes.begin(), part.shapes.end());
      choice.unwritten.insert(choice.unwritten.end(), part.unwritten.begin(), part.unwritten.end());
    }
    std::sort(choice.shapes.begin(), choice.shapes.end());
    choice.shapes.erase(std::unique(choice.shapes.begin(), choice.shapes.end()), choice.shapes.end());
    const auto is_open = [&](int shape) { return grammar_.shapes[shape].text && !grammar_.shapes[shape].listed; };
    if (std::ranges::count_if(choice.shapes, is_open) > kMaxOpenStrings) {
      refuse(path_of(rules), "it has more than ", kMaxOpenStrings, " kinds of string that are not an enum or const");
    }
    grammar_.choices[number] = std::move(choice);
  }

  Choice shapes_of(const Way& way) {
    const unsigned kinds = common_kinds(way.rules);
    unsigned meant = 0;
    for (const Rule* rule : way.rules) meant |= rule->mentioned;
    if (kinds != kAllKinds || meant == 0) meant = kinds;
    Choice choice;
    for (int k = 0; k < kKinds; ++k) {
      const auto kind = static_cast<Kind>(k);
      if ((kinds & bit(kind)) == 0) continue;
      const int shape = kind == Kind::kString ? string_for(way.rules) : add(make_shape(kind, way.rules));
      ((meant & bit(kind)) != 0 ? choice.shapes : choice.unwritten).push_back(shape);
    }
    for (const auto& [branches, taken] : way.exclusive) {
      Exclusion exclusion{choice.shapes, {}, taken->path};
      for (const Rule* other : branches->rules) {
        if (other != taken) exclusion.rivals.push_back(choice_for({other}));
      }
      exclusions_.push_back(std::move(exclusion));
    }
    return choice;
  }

  int add(Shape shape) {
    budget_.spend(kShapeSteps);
    grammar_.shapes.push_back(std::move(shape));
    return static_cast<int>(grammar_.shapes.size()) - 1;
  }

  Shape make_shape(Kind kind, const Rules& rules) {
    if (kind == Kind::kArray) return make_array(rules);
    if (kind == Kind::kObject) return make_object(rules);
    Shape shape{.kind = kind};
    for (const Rule* rule : rules) shape.numbers = shape.numbers.intersect(rule->numbers);
    shape.depth = kind == Kind::kNumber && shape.numbers.empty() ? kNever : 0;
    return shape;
  }

  Text text_for(const Rule::Pattern& pattern) {
    budget_.spend(pattern.text.size() / 8);
    Text& text = patterns_[pattern.text];
    if (!text) text = std::make_shared<Automaton>(compile_regex(pattern.text, pattern.path, budget_));
    return text;
  }

  Text text_for(const std::vector<std::string>& texts) {
    for (const std::string& one : texts) budget_.spend(1 + one.size());
    Text& text = lists_of_texts_[texts];
    if (!text) text = std::make_shared<Automaton>(Automaton::one_of(texts, budget_));
    return text;
  }

  Text both(const Text& a, const Text& b) {
    if (a == any_text_) return b;
    Text& text = intersections_[{a, b}];
    if (!text) text = std::make_shared<Automaton>(a->intersect(*b, budget_));
    return text;
  }

  Text without(const Text& a, const Text& b) { return both(a, std::make_shared<Automaton>(b->complement(budget_))); }

  // Equal strings share a shape, so that alternatives with a common key are followed as one.
  int string_for(const Text& text, Counts length, bool listed) {
    const auto [entry, added] = strings_.try_emplace({text, length.least, length.most});
    if (added) {
      Lengths lengths(*text, length.least, length.most, budget_);
      const int depth = lengths.can_end(0, 0) ? 0 : kNever;
      entry->second = add({.kind = Kind::kString, .depth = depth, .text = text, .lengths = lengths, .listed = listed});
    }
    return entry->second;
  }

  int string_for(const Rules& rules) {
    Text text = any_text_;
    bool listed = false;
    for (const Rule* rule : rules) {
      if (rule->texts) text = both(text, text_for(*rule->texts));
      for (const Rule::Pattern& pattern : rule->patterns) text = both(text, text_for(pattern));
      listed = listed || rule->texts.has_value();
    }
    return string_for(text, common(rules, &Rule::length), listed);
  }

  Shape make_array(const Rules& rules) {
    Shape array{.kind = Kind::kArray, .count = common(rules, &Rule::items)};
    std::size_t longest = 0;
    for (const Rule* rule : rules) longest = std::max(longest, rule->prefix.size());
    for (std::size_t i = 0; i <= longest; ++i) {
      Rules item;
      for (const Rule* rule : rules) item.push_back(i < rule->prefix.size() ? rule->prefix[i] : rule->rest);
      (i < longest ? array.prefix.emplace_back() : array.rest) = choice_for(std::move(item));
    }
    return array;
  }

  // What the value of a property must meet. `name` is null for an additional one, and `matches` is about its key.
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

  // The string that propertyNames asks for, or nothing if no key can meet it.
  std::optional<Shape> keys_for(const Rules& rules) {
    Rules names;
    for (const Rule* rule : rules) {
      if (rule->property_names != nullptr) names.push_back(rule->property_names);
    }
    std::vector<Way> ways = ways_of(names);
    std::erase_if(ways, [](const Way& way) { return (common_kinds(way.rules) & bit(Kind::kString)) == 0; });
    if (ways.empty()) return std::nullopt;
    if (ways.size() > 1 || !ways[0].exclusive.empty()) refuse(names[0]->path, "alternatives cannot be enforced here");
    const int shape = string_for(ways[0].rules);
    budget_.spend(static_cast<std::size_t>(grammar_.shapes[shape].lengths.least() + 1) *
                  grammar_.shapes[shape].text->size());
    return grammar_.shapes[shape];
  }

  static bool is_key(const std::optional<Shape>& keys, const std::string& name) {
    const auto length = std::ssize(characters_of(name));
    return keys && keys->text->matches(name) && length >= keys->lengths.least() && length <= keys->lengths.most();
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

    Shape object{
        .kind = Kind::kObject, .count = common(rules, &Rule::members), .named = static_cast<int>(names.size())};
    // Additional keys are not remembered, so they may repeat and cannot be counted on.
    if (object.count.least > std::max<int>(1, std::ssize(required))) {
      refuse(path_of(rules), "minProperties cannot be enforced above 1 or the number of required properties");
    }
    const std::optional<Shape> keys = keys_for(rules);
    for (const std::string& name : names) {
      const auto matches = [&](const Text& pattern) {
        budget_.spend(8 + name.size());
        return pattern->matches(name);
      };
      const int value = is_key(keys, name) ? value_for(rules, &name, matches) : choice_for({&nothing_});
      object.members.push_back(
          {string_for(text_for(std::vector{name}), {}, true), value, name, required.contains(name)});
    }
    if (keys) add_additional(rules, *keys, names.empty() ? keys->text : without(keys->text, text_for(names)), object);
    return object;
  }

  // A member for the keys that match each pattern alone, and one for those that match none.
  void add_additional(const Rules& rules, const Shape& keys, const Text& unnamed, Shape& object) {
    std::vector<Text> patterns;
    bool listing = false;
    bool invited = false;
    for (const Rule* rule : rules) {
      for (const auto& [pattern, schema] : rule->pattern_properties) {
        if (std::ranges::count(patterns, text_for(pattern)) == 0) patterns.push_back(text_for(pattern));
        if (patterns.size() == kMaxOpenStrings)
          refuse(pattern.path, "there are over ", kMaxOpenStrings - 1, " patterns");
      }
      listing = listing || rule->names || !rule->pattern_properties.empty();
      invited = invited || rule->additional != nullptr;
    }
    patterns.emplace_back();
    for (const Text& own : patterns) {
      Text text = own ? both(unnamed, own) : unnamed;
      for (const Text& other : patterns) {
        if (other && other != own) text = without(text, other);
      }
      object.members.push_back({.key = string_for(text, {keys.lengths.least(), keys.lengths.most()}, false),
                                .value = value_for(rules, nullptr, [&](const Text& pattern) { return pattern == own; }),
                                .written = own || invited || !listing});
    }
  }

  void count_required(Shape& shape) const {
    int left = 0;
    for (auto member = shape.members.rbegin(); member != shape.members.rend(); ++member) {
      member->required_left = left += member->required ? 1 : 0;
      member->written = member->written && grammar_.shapes[member->key].depth == 0;
    }
  }

  int depth_within(const Shape& shape) const {
    if (shape.count.least > shape.count.most) return kNever;
    int depth = 0;
    if (shape.kind == Kind::kArray) {
      for (int i = 0; i < std::min<int>(shape.count.least, std::ssize(shape.prefix) + 1); ++i) {
        depth = std::max(depth, grammar_.choices[shape.item(i)].depth);
      }
      return depth;
    }
    int shallowest = kNever;
    for (const Member& member : shape.members) {
      if (member.required_left > shape.count.most) return kNever;
      if (member.required) depth = std::max(depth, grammar_.choices[member.value].depth);
      if (member.written) shallowest = std::min(shallowest, grammar_.choices[member.value].depth);
    }
    return shape.count.least > 0 ? std::max(depth, shallowest) : depth;
  }

  // Depths only fall, and each round settles one more level.
  void measure_depths() {
    for (bool changed = true; changed;) {
      changed = false;
      for (Shape& shape : grammar_.shapes) {
        budget_.spend(1 + shape.members.size() + shape.prefix.size());
        if (shape.kind >= Kind::kArray) shape.depth = std::min(kNever, depth_within(shape) + 1);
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

  // The innermost choice that is to blame for an unsatisfiable schema.
  int culprit() const {
    int choice = 0;
    for (int depth = 0; depth < kMaxDepth && grammar_.choices[choice].shapes.size() == 1; ++depth) {
      const std::vector<Member>& members = grammar_.shapes[grammar_.choices[choice].shapes[0]].members;
      const auto found = std::find_if(members.begin(), members.end(), [&](const Member& member) {
        return member.required && grammar_.choices[member.value].depth == kNever;
      });
      if (found == members.end()) break;
      choice = found->value;
    }
    return choice;
  }

  Budget budget_;
  Grammar grammar_;
  std::vector<Rules> lists_;  // of each choice
  std::vector<Exclusion> exclusions_;
  const Rule nothing_{.path = "#", .kinds = 0};
  const Text any_text_ = std::make_shared<Automaton>(Automaton::any_text());

  // What has been made, by what it was made from.
  std::map<Rules, int> choices_;
  std::map<Way, Choice> by_way_;
  std::map<std::string, Text> patterns_;
  std::map<std::vector<std::string>, Text> lists_of_texts_;
  std::map<std::pair<Text, Text>, Text> intersections_;
  std::map<std::tuple<Text, int, int>, int> strings_;
};

}  // namespace

Grammar compile(std::string_view schema) { return Compiler().compile(read_rules(schema).front()); }

}  // namespace brinco::schema
