#include "schema/states.h"

#include <algorithm>

#include "base/hash.h"

namespace brinco::schema {
namespace {

constexpr std::size_t kInitialEntries = 1 << 13;
constexpr std::size_t kInitialHypotheses = 1 << 16;

std::uint64_t pack(int high, std::uint32_t low) { return std::uint64_t{static_cast<std::uint32_t>(high)} << 32 | low; }

std::uint64_t hash_of(const Position& position, std::span<const Hypothesis> hypotheses) {
  const int packed_fields =
      static_cast<int>(position.phase) << 24 | position.left << 16 | position.size << 8 | position.number_prefix.digits;
  std::uint64_t hash = mix(pack(position.parent, position.code),
                           pack(packed_fields, static_cast<std::uint32_t>(position.number_prefix.part)));
  if (position.phase == Phase::kNumber)
    hash = mix(mix(hash, position.number_prefix.whole), position.number_prefix.fraction);
  for (const Hypothesis& hypothesis : hypotheses)
    hash = mix(hash + hypothesis.shape, pack(hypothesis.at, hypothesis.count));
  return hash;
}

}  // namespace

StateTable::StateTable()
    : slots_(4 * kInitialEntries, kDead), max_entries_(kInitialEntries), max_hypotheses_(kInitialHypotheses) {
  // Reserved memory does not become resident until it is used.
  entries_.reserve(2 * kInitialEntries);
  old_entries_.reserve(2 * kInitialEntries);
  hypotheses_.reserve(2 * kInitialHypotheses);
  old_hypotheses_.reserve(2 * kInitialHypotheses);
}

std::size_t StateTable::free_slot(std::uint64_t hash) const {
  std::size_t slot = hash & (slots_.size() - 1);
  while (slots_[slot] != kDead) slot = (slot + 1) & (slots_.size() - 1);
  return slot;
}

State StateTable::intern(const Position& position, std::span<const Hypothesis> hypotheses) {
  if (hypotheses.empty()) return kDead;
  const std::uint64_t hash = hash_of(position, hypotheses);
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = hash & mask; slots_[slot] != kDead; slot = (slot + 1) & mask) {
    const State known = slots_[slot];
    const Entry& entry = entries_[known];
    if (entry.hash == hash && entry.position == position && std::ranges::equal(this->hypotheses(known), hypotheses))
      return known;
  }
  const auto state = static_cast<State>(entries_.size());
  if (2 * entries_.size() >= slots_.size()) {
    slots_.assign(2 * slots_.size(), kDead);
    for (State known = 0; known < state; ++known) slots_[free_slot(entries_[known].hash)] = known;
  }
  slots_[free_slot(hash)] = state;
  entries_.push_back({position, hash, static_cast<int>(hypotheses_.size()), static_cast<int>(hypotheses.size())});
  hypotheses_.insert(hypotheses_.end(), hypotheses.begin(), hypotheses.end());
  return state;
}

// Copies an old state and its ancestors into the new table. A copied entry is marked by a `count` of 0, and its `first`
// then holds the new number.
State StateTable::carry_over(State old) {
  if (old == kDead) return kDead;
  Entry& entry = old_entries_[old];
  if (entry.count > 0) {
    entry.position.parent = carry_over(entry.position.parent);
    entry.first = intern(entry.position, std::span(old_hypotheses_).subspan(entry.first, entry.count));
    entry.count = 0;
  }
  return entry.first;
}

void StateTable::compact(std::span<State> states) {
  entries_.swap(old_entries_);
  hypotheses_.swap(old_hypotheses_);
  entries_.clear();
  hypotheses_.clear();
  std::fill(slots_.begin(), slots_.end(), kDead);
  for (State& state : states) state = carry_over(state);
  max_entries_ = std::max(kInitialEntries, 2 * entries_.size());
  max_hypotheses_ = std::max(kInitialHypotheses, 2 * hypotheses_.size());
}

}  // namespace brinco::schema
