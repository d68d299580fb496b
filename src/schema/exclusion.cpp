#include "schema/exclusion.h"

#include <algorithm>

namespace brinco::schema {
namespace {

// How far down two values are searched for a difference.
constexpr int kSearchDepth = 4;

// Throughout, "ours" stands for what is written, and "theirs" for all that is valid.
class Separator {
 public:
  // `grammar` is as it was before any narrowing.
  Separator(const Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  bool separate(Shape& ours, int rival) {
    return every_shape(rival, [&](const Shape& theirs) { return apart(ours, theirs, 0) || narrow(ours, theirs); });
  }

 private:
  template <typename Test>
  bool every_shape(int choice, const Test& test) const {
    const auto passes = [&](int shape) { return test(grammar_.shapes[shape]); };
    const Choice& all = grammar_.choices[choice];
    return std::ranges::all_of(all.shapes, passes) && std::ranges::all_of(all.unwritten, passes);
  }

  bool choices_apart(int ours, int theirs, int depth) {
    return depth < kSearchDepth && std::ranges::all_of(grammar_.choices[ours].shapes, [&](int shape) {
             return every_shape(theirs,
                                [&](const Shape& other) { return apart(grammar_.shapes[shape], other, depth + 1); });
           });
  }

  // The member that this key belongs to, or -1.
  int member_for(const Shape& object, const std::string& name) {
    budget_.spend(object.members.size() + name.size() * (object.members.size() - object.named + 1));
    for (int m = 0; m < std::ssize(object.members); ++m) {
      const Member& member = object.members[m];
      if (m < object.named ? member.name == name : grammar_.shapes[member.key].text->matches(name)) return m;
    }
    return -1;
  }

  bool gives_away(const Member& member, const Shape& theirs, int depth) {
    const int other = member_for(theirs, member.name);
    return other >= 0 && choices_apart(member.value, theirs.members[other].value, depth);
  }

  bool objects_apart(const Shape& ours, const Shape& theirs, int depth) {
    const auto tells = [&](const Member& member) { return member.required && gives_away(member, theirs, depth); };
    const auto unmet = [&](const Member& wanted) {
      if (!wanted.required) return false;
      const int own = member_for(ours, wanted.name);
      return own < 0 || !ours.members[own].written || choices_apart(ours.members[own].value, wanted.value, depth);
    };
    return std::ranges::any_of(ours.members, tells) || std::ranges::any_of(theirs.members, unmet);
  }

  bool arrays_apart(const Shape& ours, const Shape& theirs, int depth) {
    const auto distinct = static_cast<int>(std::max(ours.prefix.size(), theirs.prefix.size())) + 1;
    for (int i = 0; i < std::min(distinct, std::max(ours.count.least, theirs.count.least)); ++i) {
      budget_.spend(1);
      if (choices_apart(ours.item(i), theirs.item(i), depth)) return true;
    }
    return false;
  }

  bool strings_apart(const Shape& ours, const Shape& theirs) {
    const int least = std::max(ours.lengths.least(), theirs.lengths.least());
    const int most = std::min(ours.lengths.most(), theirs.lengths.most());
    return !Lengths(ours.text->intersect(*theirs.text, budget_), least, most, budget_).can_end(0, 0);
  }

  // False if it cannot tell.
  bool apart(const Shape& ours, const Shape& theirs, int depth) {
    budget_.spend(4 + ours.members.size() + theirs.members.size());
    if (ours.kind != theirs.kind) return true;
    if (ours.count.most < theirs.count.least || theirs.count.most < ours.count.least) return true;
    if (ours.kind == Kind::kNumber) return ours.numbers.intersect(theirs.numbers).empty();
    if (ours.kind == Kind::kString) return strings_apart(ours, theirs);
    if (ours.kind == Kind::kArray) return arrays_apart(ours, theirs, depth);
    return ours.kind == Kind::kObject && objects_apart(ours, theirs, depth);
  }

  bool narrow(Shape& ours, const Shape& theirs) {
    if (ours.kind == Kind::kArray && choices_apart(ours.item(0), theirs.item(0), 0)) {
      ours.count.least = 1;
      return true;
    }
    // A tag with a default, as in pydantic's unions.
    for (Member& member : std::span(ours.members).first(ours.named)) {
      const bool possible = member.written && !grammar_.choices[member.value].shapes.empty();
      if (possible && gives_away(member, theirs, 0)) return member.required = true;
    }
    for (const Member& wanted : theirs.members) {
      const int own = wanted.required ? member_for(ours, wanted.name) : -1;
      if (own < 0 || ours.members[own].required) continue;
      ours.members[own].written = false;
      return true;
    }
    return false;
  }

  const Grammar& grammar_;
  Budget& budget_;
};

}  // namespace

void enforce(std::span<const Exclusion> exclusions, Grammar& grammar, Budget& budget) {
  if (exclusions.empty()) return;
  const Grammar before = grammar;
  Separator separator(before, budget);
  for (const Exclusion& exclusion : exclusions) {
    budget.enter(exclusion.path);
    for (const int shape : exclusion.shapes) {
      for (const int rival : exclusion.rivals) {
        if (separator.separate(grammar.shapes[shape], rival)) continue;
        refuse(exclusion.path, "a value can meet both this and another branch, so oneOf cannot be enforced; anyOf can");
      }
    }
  }
}

}  // namespace brinco::schema
