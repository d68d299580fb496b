#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace brinco::cpu {

// The choices of a pass, sorted by expert, so that one product serves all the rows that chose an expert.
class ExpertGroups {
 public:
  // A run of the sorted choices.
  struct Group {
    int first = 0;
    int count = 0;
  };

  // After this, sort() allocates nothing for up to so many choices.
  void reserve(int choices) {
    sorted_.reserve(choices);
    ranks_.reserve(choices);
  }

  // A counting sort. expert_of(choice) must be below `experts`.
  template <typename ExpertOf>
  void sort(int choices, int experts, const ExpertOf& expert_of) {
    sorted_.resize(choices);
    ranks_.resize(choices);
    std::fill_n(groups_.begin(), experts, Group{});
    for (int choice = 0; choice < choices; ++choice) ranks_[choice] = groups_[expert_of(choice)].count++;
    used_count_ = 0;
    for (int expert = 0, first = 0; expert < experts; ++expert) {
      groups_[expert].first = first;
      first += groups_[expert].count;
      if (groups_[expert].count > 0) used_[used_count_++] = expert;
    }
    for (int choice = 0; choice < choices; ++choice)
      sorted_[groups_[expert_of(choice)].first + ranks_[choice]] = choice;
  }

  // The experts that any row chose, ascending.
  std::span<const int> used() const { return std::span(used_).first(used_count_); }

  Group group(int expert) const { return groups_[expert]; }
  std::span<const int> choices(Group group) const { return std::span(sorted_).subspan(group.first, group.count); }

 private:
  std::array<Group, kMaxExperts> groups_;
  std::array<int, kMaxExperts> used_{};
  int used_count_ = 0;
  std::vector<int> sorted_;
  std::vector<int> ranks_;  // each choice's place within its group
};

}  // namespace brinco::cpu
