#include "schema/exclusion.h"

#include <algorithm>

namespace brinco::schema {
namespace {

// How many levels of nesting are searched for a difference between two shapes.
constexpr int kSearchDepth = 4;

// Proves that shapes are disjoint, or narrows them until they are. `ours` means the values that one branch can
// generate, and `theirs` all values that are valid under another branch, whether or not they would be generated.
class BranchSeparator {
 public:
  // `grammar` is as it was before any narrowing.
  BranchSeparator(const Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  bool separate(Shape& ours, int other_branch) {
    return every_shape(other_branch,
                       [&](const Shape& theirs) { return disjoint(ours, theirs, 0) || narrow(ours, theirs); });
  }

 private:
  template <typename Test>
  bool every_shape(int choice, const Test& test) const {
    const auto passes = [&](int shape) { return test(grammar_.shapes[shape]); };
    const Choice& all = grammar_.choices[choice];
    return std::ranges::all_of(all.shapes, passes) && std::ranges::all_of(all.not_generated, passes);
  }

  bool choices_disjoint(int ours, int theirs, int depth) {
    return depth < kSearchDepth && std::ranges::all_of(grammar_.choices[ours].shapes, [&](int shape) {
             return every_shape(theirs,
                                [&](const Shape& other) { return disjoint(grammar_.shapes[shape], other, depth + 1); });
           });
  }

  // The member that this key belongs to, or -1.
  int member_for(const Shape& object, const std::string& name) {
    budget_.spend(object.members.size() / 2 + name.size() * (object.members.size() - object.named + 1));
    for (int m = 0; m < std::ssize(object.members); ++m) {
      const Member& member = object.members[m];
      if (m < object.named ? member.name == name : grammar_.shapes[member.key].text->matches(name)) return m;
    }
    return -1;
  }

  bool discriminates(const Member& member, const Shape& theirs, int depth) {
    const int other = member_for(theirs, member.name);
    return other >= 0 && choices_disjoint(member.value, theirs.members[other].value, depth);
  }

  bool objects_disjoint(const Shape& ours, const Shape& theirs, int depth) {
    const auto is_discriminator = [&](const Member& member) {
      return member.required && discriminates(member, theirs, depth);
    };
    const auto cannot_satisfy = [&](const Member& wanted) {
      if (!wanted.required) return false;
      const int own = member_for(ours, wanted.name);
      return own < 0 || !ours.members[own].generated || choices_disjoint(ours.members[own].value, wanted.value, depth);
    };
    return std::ranges::any_of(ours.members, is_discriminator) || std::ranges::any_of(theirs.members, cannot_satisfy);
  }

  bool arrays_disjoint(const Shape& ours, const Shape& theirs, int depth) {
    const auto distinct = static_cast<int>(std::max(ours.prefix.size(), theirs.prefix.size())) + 1;
    for (int i = 0; i < std::min(distinct, std::max(ours.count.min, theirs.count.min)); ++i) {
      budget_.spend(1);
      if (choices_disjoint(ours.item(i), theirs.item(i), depth)) return true;
    }
    return false;
  }

  bool strings_disjoint(const Shape& ours, const Shape& theirs) {
    const int min = std::max(ours.lengths.min(), theirs.lengths.min());
    const int max = std::min(ours.lengths.max(), theirs.lengths.max());
    return !LengthLimits(ours.text->intersect(*theirs.text, budget_), min, max, budget_).can_end(0, 0);
  }

  // True only if the shapes are proved disjoint. False means that they may overlap.
  bool disjoint(const Shape& ours, const Shape& theirs, int depth) {
    budget_.spend(1);
    if (ours.kind != theirs.kind) return true;
    budget_.spend(8 + (ours.members.size() + theirs.members.size()) / 4);
    if (ours.count.max < theirs.count.min || theirs.count.max < ours.count.min) return true;
    if (ours.kind == Kind::kNumber) return ours.numbers.intersect(theirs.numbers).empty();
    if (ours.kind == Kind::kString) return strings_disjoint(ours, theirs);
    if (ours.kind == Kind::kArray) return arrays_disjoint(ours, theirs, depth);
    return ours.kind == Kind::kObject && objects_disjoint(ours, theirs, depth);
  }

  bool narrow(Shape& ours, const Shape& theirs) {
    if (ours.kind == Kind::kArray && choices_disjoint(ours.item(0), theirs.item(0), 0)) {
      ours.count.min = 1;
      return true;
    }
    // Make an optional discriminator required. pydantic's unions have these: a tag property with a default.
    for (Member& member : std::span(ours.members).first(ours.named)) {
      const bool possible = member.generated && !grammar_.choices[member.value].shapes.empty();
      if (possible && discriminates(member, theirs, 0)) return member.required = true;
    }
    for (const Member& wanted : theirs.members) {
      const int own = wanted.required ? member_for(ours, wanted.name) : -1;
      if (own < 0 || ours.members[own].required) continue;
      ours.members[own].generated = false;
      return true;
    }
    return false;
  }

  const Grammar& grammar_;
  Budget& budget_;
};

}  // namespace

std::vector<Overlap> enforce_one_of(std::span<const Exclusion> exclusions, Grammar& grammar, Budget& budget) {
  if (exclusions.empty()) return {};
  const Grammar before = grammar;
  BranchSeparator separator(before, budget);
  std::vector<Overlap> overlaps;
  for (const Exclusion& exclusion : exclusions) {
    budget.enter(exclusion.branch->path);
    for (const auto& [other_branch, choice] : exclusion.other_branches) {
      for (const int shape : exclusion.shapes) {
        if (!separator.separate(grammar.shapes[shape], choice)) overlaps.emplace_back(exclusion.branch, other_branch);
      }
    }
  }
  return overlaps;
}

}  // namespace brinco::schema
