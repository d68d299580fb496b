#include "schema/regex.h"

#include <algorithm>
#include <map>
#include <utility>

#include "schema/regex_parser.h"

namespace brinco::schema {
namespace {

constexpr std::size_t kNodeSteps = 16;  // what one NFA node costs in the compile budget

bool holds(const CharSet& set, char32_t character) {
  const auto range = std::partition_point(set.begin(), set.end(), [&](auto one) { return one.second < character; });
  return range != set.end() && range->first <= character;
}

// A nondeterministic finite automaton, built backwards from its accepting node.
class Nfa {
 public:
  // Any text may follow the match, and go before it unless it is `anchored`.
  Nfa(const Term& term, bool anchored, Budget& budget) : budget_(budget) {
    add({&anything_, {kMatched}});
    start_ = build(term, kMatched);
    if (!anchored) {
      start_ = add({nullptr, {start_}});
      const int skip = add({&anything_, {start_}});
      nodes_[start_].next.push_back(skip);
    }
    visits_.resize(nodes_.size());
  }

  Automaton determinise() {
    Automaton automaton;
    // The subset construction. The start state is never merged with another, because ^ matches only there.
    std::vector<std::vector<int>> states{closure({start_}, true, false)};
    std::map<std::vector<int>, int> state_ids;
    for (std::size_t state = 0; state < states.size(); ++state) {
      const std::vector<int> current = std::move(states[state]);
      const std::vector<int> at_end = closure(current, state == 0, true);
      automaton.add_state(!at_end.empty() && at_end[0] == kMatched);
      const Partition& partition = partition_for(current);
      std::vector<int> targets;
      for (const char32_t example : partition.examples) {
        std::vector<int> successors = closure(step(current, example), false, false);
        int& target = targets.emplace_back(Automaton::kNone);
        if (successors.empty()) continue;
        budget_.spend(2 * kNodeSteps);
        const auto [entry, added] = state_ids.try_emplace(successors, static_cast<int>(states.size()));
        if (added) states.push_back(std::move(successors));
        target = entry->second;
      }
      budget_.spend(2 * partition.ranges.size());
      for (const auto& [first, last, group] : partition.ranges) {
        if (targets[group] != Automaton::kNone) automaton.add_edge(first, last, targets[group]);
      }
    }
    return automaton;
  }

 private:
  static constexpr int kMatched = 0;

  struct Node {
    const Term* term;  // a character set or an anchor; null for an epsilon move
    std::vector<int> next;
  };

  // Groups of characters that some character sets cannot tell apart. \p{L} has hundreds of ranges, but is one group.
  struct Partition {
    std::vector<Automaton::Edge> ranges;  // in order; `to` is the group
    std::vector<char32_t> examples;       // one character of each group
  };

  int add(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  // Returns the node from which `term` leads to `next`.
  int build(const Term& term, int next) {
    budget_.spend(kNodeSteps);
    if (term.kind == Term::Kind::kRepeat) return build_repeat(term, next);
    if (term.kind == Term::Kind::kSequence) {
      for (auto part = term.parts.rbegin(); part != term.parts.rend(); ++part) next = build(*part, next);
      return next;
    }
    if (term.kind != Term::Kind::kChoice) return add({&term, {next}});
    Node fork{};
    for (const Term& part : term.parts) fork.next.push_back(build(part, next));
    return add(std::move(fork));
  }

  int build_repeat(const Term& term, int next) {
    int entry = next;
    if (term.max == kUnbounded) {
      entry = add({nullptr, {next}});
      const int body = build(term.parts[0], entry);
      nodes_[entry].next.push_back(body);
    }
    for (int count = term.min; count < term.max; ++count) entry = add({nullptr, {build(term.parts[0], entry), next}});
    for (int count = 0; count < term.min; ++count) entry = build(term.parts[0], entry);
    return entry;
  }

  // The epsilon closure: the sorted nodes reachable from `pending` that wait for a character or for the end of the
  // text. If it reaches a match, only that node is returned.
  std::vector<int> closure(std::vector<int> pending, bool at_start, bool at_end) {
    ++visit_;
    std::vector<int> reached;
    while (!pending.empty()) {
      const int number = pending.back();
      pending.pop_back();
      budget_.spend(2);
      if (number == kMatched) return {kMatched};
      if (std::exchange(visits_[number], visit_) == visit_) continue;
      const auto& [term, next] = nodes_[number];
      if (!term || (term->kind == Term::Kind::kStart && at_start) || (term->kind == Term::Kind::kEnd && at_end)) {
        pending.insert(pending.end(), next.begin(), next.end());
      } else if (term->kind != Term::Kind::kStart) {
        reached.push_back(number);
      }
    }
    std::sort(reached.begin(), reached.end());
    return reached;
  }

  const Partition& partition_for(const std::vector<int>& current) {
    budget_.spend(kNodeSteps + 2 * current.size());
    std::vector<const Term*> terms(current.size());
    std::ranges::transform(current, terms.begin(), [&](int number) { return nodes_[number].term; });
    std::sort(terms.begin(), terms.end());
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
    const auto [entry, added] = partitions_.try_emplace(terms);
    Partition& partition = entry->second;
    if (!added) return partition;

    std::vector<char32_t> boundaries;
    for (const Term* term : terms) {
      budget_.spend(6 * term->set.size());
      for (const auto& [first, last] : term->set) boundaries.insert(boundaries.end(), {first, last + 1});
    }
    std::sort(boundaries.begin(), boundaries.end());
    boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
    std::map<std::string, int> groups;  // by which terms hold their characters
    for (std::size_t i = 0; i + 1 < boundaries.size(); ++i) {
      budget_.spend(8 + terms.size());
      std::string held;
      for (const Term* term : terms) held += holds(term->set, boundaries[i]) ? '1' : '0';
      const auto [group, is_new] = groups.try_emplace(held, static_cast<int>(groups.size()));
      if (is_new) partition.examples.push_back(boundaries[i]);
      partition.ranges.push_back({boundaries[i], boundaries[i + 1] - 1, group->second});
    }
    return partition;
  }

  std::vector<int> step(const std::vector<int>& current, char32_t character) {
    budget_.spend(current.size() + kNodeSteps);
    std::vector<int> successors;
    for (const int number : current) {
      if (holds(nodes_[number].term->set, character)) successors.push_back(nodes_[number].next[0]);
    }
    return successors;
  }

  Budget& budget_;
  const Term anything_{Term::Kind::kSet, {{0, kLastCharacter}}};
  std::vector<Node> nodes_;
  std::map<std::vector<const Term*>, Partition> partitions_;
  int start_ = 0;
  std::vector<int> visits_;
  int visit_ = 0;
};

bool begins_with_anchor(const Term& term) {
  if (term.kind == Term::Kind::kChoice) return std::all_of(term.parts.begin(), term.parts.end(), begins_with_anchor);
  if (term.kind == Term::Kind::kSequence) return !term.parts.empty() && begins_with_anchor(term.parts[0]);
  return term.kind == Term::Kind::kStart;
}

}  // namespace

Automaton compile_regex(std::string_view pattern, const std::string& path, Budget& budget) {
  budget.enter(path);
  budget.spend(2 * kNodeSteps * pattern.size());
  std::vector<Lookahead> lookaheads;
  const Term term = parse_regex(pattern, path, lookaheads, budget);
  Automaton automaton = Nfa(term, begins_with_anchor(term), budget).determinise();
  for (const auto& [ahead, positive] : lookaheads) {
    const Automaton condition = Nfa(ahead, true, budget).determinise();
    automaton = automaton.intersect(positive ? condition : condition.complement(budget), budget);
  }
  return automaton;
}

}  // namespace brinco::schema
