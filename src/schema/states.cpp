#include "schema/states.h"

#include <algorithm>

#include "base/hash.h"

namespace brinco::schema {
namespace {

constexpr std::size_t kUsualEntries = 1 << 13;
constexpr std::size_t kUsualReadings = 1 << 16;

std::uint64_t pair(int high, std::uint32_t low) { return std::uint64_t{static_cast<std::uint32_t>(high)} << 32 | low; }

std::uint64_t hash_of(const Place& place, std::span<const Reading> readings) {
  const int small = static_cast<int>(place.phase) << 24 | place.left << 16 | place.size << 8 | place.numeral.digits;
  std::uint64_t hash = mix(pair(place.parent, place.code), pair(small, static_cast<std::uint32_t>(place.numeral.part)));
  if (place.phase == Phase::kNumber) hash = mix(mix(hash, place.numeral.whole), place.numeral.fraction);
  for (const Reading& reading : readings) hash = mix(hash + reading.shape, pair(reading.at, reading.count));
  return hash;
}

}  // namespace

StateTable::StateTable()
    : slots_(4 * kUsualEntries, kDead), most_entries_(kUsualEntries), most_readings_(kUsualReadings) {
  // Touched only as used.
  entries_.reserve(2 * kUsualEntries);
  old_entries_.reserve(2 * kUsualEntries);
  readings_.reserve(2 * kUsualReadings);
  old_readings_.reserve(2 * kUsualReadings);
}

std::size_t StateTable::free_slot(std::uint64_t hash) const {
  std::size_t slot = hash & (slots_.size() - 1);
  while (slots_[slot] != kDead) slot = (slot + 1) & (slots_.size() - 1);
  return slot;
}

State StateTable::intern(const Place& place, std::span<const Reading> readings) {
  if (readings.empty()) return kDead;
  const std::uint64_t hash = hash_of(place, readings);
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = hash & mask; slots_[slot] != kDead; slot = (slot + 1) & mask) {
    const State known = slots_[slot];
    const Entry& entry = entries_[known];
    if (entry.hash == hash && entry.place == place && std::ranges::equal(this->readings(known), readings)) return known;
  }
  const auto state = static_cast<State>(entries_.size());
  if (2 * entries_.size() >= slots_.size()) {
    slots_.assign(2 * slots_.size(), kDead);
    for (State known = 0; known < state; ++known) slots_[free_slot(entries_[known].hash)] = known;
  }
  slots_[free_slot(hash)] = state;
  entries_.push_back({place, hash, static_cast<int>(readings_.size()), static_cast<int>(readings.size())});
  readings_.insert(readings_.end(), readings.begin(), readings.end());
  return state;
}

// An old entry that has been carried over has no readings, and its new number in their place.
State StateTable::carry_over(State old) {
  if (old == kDead) return kDead;
  Entry& entry = old_entries_[old];
  if (entry.count > 0) {
    entry.place.parent = carry_over(entry.place.parent);
    entry.first = intern(entry.place, std::span(old_readings_).subspan(entry.first, entry.count));
    entry.count = 0;
  }
  return entry.first;
}

void StateTable::keep_only(std::span<State> states) {
  entries_.swap(old_entries_);
  readings_.swap(old_readings_);
  entries_.clear();
  readings_.clear();
  std::fill(slots_.begin(), slots_.end(), kDead);
  for (State& state : states) state = carry_over(state);
  most_entries_ = std::max(kUsualEntries, 2 * entries_.size());
  most_readings_ = std::max(kUsualReadings, 2 * readings_.size());
}

}  // namespace brinco::schema
