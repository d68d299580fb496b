#include "schema/automaton.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

namespace brinco::schema {
namespace {

constexpr std::size_t kStateSteps = 8;  // what one state costs in the compile budget

// The pairs of states that an edge connects, as (to, from), sorted. Many ranges of characters often connect one pair.
using Links = std::vector<std::pair<int, int>>;

Links links_of(const Automaton& automaton) {
  Links links;
  std::vector<int> last_source(automaton.size(), Automaton::kNone);
  for (int state = 0; state < automaton.size(); ++state) {
    for (const Automaton::Edge& edge : automaton.edges(state)) {
      if (std::exchange(last_source[edge.to], state) != state) links.emplace_back(edge.to, state);
    }
  }
  std::sort(links.begin(), links.end());
  return links;
}

std::vector<int> distances_to_acceptance(const Automaton& automaton, const Links& links) {
  std::vector<int> distances(automaton.size(), LengthLimits::kUnlimited);
  std::vector<int> queue;
  for (int state = 0; state < automaton.size(); ++state) {
    if (!automaton.accepts(state)) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (auto link = std::ranges::lower_bound(links, std::pair(queue[i], 0));
         link != links.end() && link->first == queue[i]; ++link) {
      const int source = link->second;
      if (distances[source] < LengthLimits::kUnlimited) continue;
      distances[source] = distances[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

}  // namespace

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  for (const char one : text) {
    const auto byte = static_cast<unsigned char>(one);
    const int ones = std::countl_one(byte);
    if (ones == 1) {
      characters.back() = characters.back() << 6 | (byte & 0x3F);
    } else {
      characters.push_back(byte & (0x7F >> ones));
    }
  }
  return characters;
}

Automaton Automaton::any_text() {
  Automaton any;
  any.add_state(true);
  any.add_edge(0, kLastCharacter, 0);
  return any;
}

Automaton Automaton::one_of(std::vector<std::string> texts, Budget& budget) {
  std::sort(texts.begin(), texts.end());
  texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
  std::vector<std::u32string> words;
  for (const std::string& text : texts) {
    budget.spend(2 * kStateSteps + 2 * text.size());
    words.push_back(characters_of(text));
  }
  // Builds a trie. Each state stands for a run of sorted words that share their first `length` characters.
  struct Run {
    std::size_t first, end, length;
  };
  std::vector<Run> runs{{0, words.size(), 0}};
  Automaton trie;
  for (std::size_t state = 0; state < runs.size(); ++state) {
    auto [at, end, length] = runs[state];
    const bool accepting = at < end && words[at].size() == length;
    trie.add_state(accepting);
    for (at += accepting ? 1 : 0; at < end;) {
      const std::size_t first = at;
      const char32_t character = words[at][length];
      while (at < end && words[at][length] == character) ++at;
      trie.add_edge(character, character, static_cast<int>(runs.size()));
      runs.push_back({first, at, length + 1});
    }
  }
  return trie;
}

void Automaton::add_state(bool accepts) {
  accepts_.push_back(accepts ? 1 : 0);
  ends_.push_back(static_cast<int>(edges_.size()));
}

void Automaton::add_edge(char32_t first, char32_t last, int to) {
  if (first <= kLastSurrogate && last >= kFirstSurrogate) {
    if (first < kFirstSurrogate) add_edge(first, kFirstSurrogate - 1, to);
    if (last > kLastSurrogate) add_edge(kLastSurrogate + 1, last, to);
  } else if (!edges(size() - 1).empty() && edges_.back().to == to && edges_.back().last + 1 == first) {
    edges_.back().last = last;
  } else {
    edges_.push_back({first, last, to});
    ++ends_.back();
  }
}

std::span<const Automaton::Edge> Automaton::edges(int state) const {
  return {edges_.begin() + (state == 0 ? 0 : ends_[state - 1]), edges_.begin() + ends_[state]};
}

std::span<const Automaton::Edge> Automaton::edges(int state, char32_t first, char32_t last) const {
  const std::span<const Edge> all = edges(state);
  const auto from = std::partition_point(all.begin(), all.end(), [&](const Edge& edge) { return edge.last < first; });
  return {from, std::partition_point(from, all.end(), [&](const Edge& edge) { return edge.first <= last; })};
}

bool Automaton::accepts_everything(int state) const {
  const std::span<const Edge> all = edges(state);
  return accepts(state) && all.size() == 2 && all[0].to == state && all[1].to == state && all[0].first == 0 &&
         all[0].last == kFirstSurrogate - 1 && all[1].first == kLastSurrogate + 1 && all[1].last == kLastCharacter;
}

bool Automaton::matches(std::string_view text) const {
  int state = 0;
  for (const char32_t character : characters_of(text)) {
    const std::span<const Edge> found = edges(state, character, character);
    if (found.empty()) return false;
    state = found[0].to;
  }
  return accepts(state);
}

Automaton Automaton::complement(Budget& budget) const {
  budget.spend(2 * (size() + edge_count()));
  const int sink = size();
  Automaton result;
  for (int state = 0; state < size(); ++state) {
    result.add_state(!accepts(state));
    char32_t next = 0;
    for (const Edge& edge : edges(state)) {
      if (next < edge.first) result.add_edge(next, edge.first - 1, sink);
      result.add_edge(edge.first, edge.last, edge.to);
      next = edge.last + 1;
    }
    if (next <= kLastCharacter) result.add_edge(next, kLastCharacter, sink);
  }
  result.add_state(true);
  result.add_edge(0, kLastCharacter, sink);
  return result;
}

Automaton Automaton::intersect(const Automaton& other, Budget& budget) const {
  std::vector<std::pair<int, int>> pairs{{0, 0}};
  std::map<std::pair<int, int>, int> state_ids{{pairs[0], 0}};
  Automaton result;
  for (std::size_t state = 0; state < pairs.size(); ++state) {
    const auto [mine, theirs] = pairs[state];
    budget.spend(kStateSteps + edges(mine).size());
    result.add_state(accepts(mine) && other.accepts(theirs));
    for (const Edge& a : edges(mine)) {
      for (const Edge& b : other.edges(theirs, a.first, a.last)) {
        budget.spend(kStateSteps);
        const auto [entry, added] = state_ids.try_emplace({a.to, b.to}, static_cast<int>(pairs.size()));
        if (added) pairs.push_back(entry->first);
        result.add_edge(std::max(a.first, b.first), std::min(a.last, b.last), entry->second);
      }
    }
  }
  return result;
}

LengthLimits::LengthLimits(const Automaton& automaton, int min, int max, Budget& budget)
    : min_(min), max_(max), states_(automaton.size()) {
  const Links links = links_of(automaton);
  budget.spend(automaton.edge_count() / 4 + kStateSteps * links.size() + min * (states_ + links.size()) / 2);
  shortest_continuation_ = distances_to_acceptance(automaton, links);
  shortest_continuation_.resize(static_cast<std::size_t>(min + 1) * states_, kUnlimited);
  for (std::size_t row = states_; row < shortest_continuation_.size(); row += states_) {
    for (const auto& [to, from] : links) {
      shortest_continuation_[row + from] =
          std::min(shortest_continuation_[row + from], shortest_continuation_[row - states_ + to] + 1);
    }
  }
}

}  // namespace brinco::schema
