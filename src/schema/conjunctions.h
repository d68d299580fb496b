// Expands a list of rules into disjunctive normal form: alternatives, each of which is a list of rules that all hold.
#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "schema/negation.h"
#include "schema/notes.h"
#include "schema/rules.h"

namespace brinco::schema {

// A branch of a oneOf, and another branch that the same value may meet.
using Overlap = std::pair<const Rule*, const Rule*>;

// Negation may lose valid values. That is safe for what is generated, but not for proving that a value fails a branch
// of a oneOf. So the other branches are expanded with kAllValid, which skips whatever needs negation.
enum class Coverage : std::uint8_t { kOnlyValid, kAllValid };

// The rules that must hold once a branch of each anyOf, oneOf and condition has been picked.
struct Conjunction {
  Rules rules;
  std::vector<std::pair<const Rule::Branches*, const Rule*>> exclusive;  // each oneOf, and the branch taken

  auto operator<=>(const Conjunction&) const = default;
};

unsigned common_kinds(const Rules& rules);

class ConjunctionBuilder {
 public:
  ConjunctionBuilder(Budget& budget, Notes& notes) : budget_(budget), notes_(notes), negations_(budget) {}

  std::vector<Conjunction> expand(const Rules& rules, Coverage coverage);

  // From now on, the first branch is expanded together with the negation of the second.
  void separate_by_negation(const Overlap& overlap) { overlaps_.insert(overlap); }
  bool is_separated(const Overlap& overlap) const { return overlaps_.contains(overlap); }

 private:
  using Conjunctions = std::vector<Conjunction>;

  // A rough superset of a rule's values, which is enough to tell that two tags contradict each other.
  struct Outline {
    unsigned kinds = kAllKinds;
    bool only_listed = false;  // whether `texts` lists the allowed strings or the forbidden ones
    std::set<std::string> texts{};

    void intersect(const Outline& other);
    void unite(const Outline& other);
    void invert_texts() { only_listed = !only_listed; }
  };

  Conjunctions conjoin(Conjunctions conjunctions, const Rule& rule, int depth);
  Conjunctions conjoin_branches(const Conjunctions& conjunctions, const Rule& rule, const Rule::Branches& branches,
                                int depth);
  Conjunctions conjoin_condition(const Conjunctions& conjunctions, const Rule::Condition& condition, int depth);
  Conjunctions conjoin_negation(Conjunctions conjunctions, const Rule& rule, int depth);
  Conjunctions merge_within_limit(std::vector<Conjunctions> groups, const std::string& path);

  bool contradicts(const Rules& rules, const Rule& added);
  bool lacks_required_value(const Rules& rules, const std::string& name);
  const Outline& outline_of(const Rule& rule, int depth);

  Budget& budget_;
  Notes& notes_;
  Negations negations_;
  std::set<Overlap> overlaps_;
  std::map<const Rule*, Outline> outlines_;
  Coverage coverage_ = Coverage::kOnlyValid;
  int open_conditions_ = 0;  // conditions and negations that are being expanded
};

}  // namespace brinco::schema
