#include "schema/feasibility.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

namespace brinco::schema {
namespace {

void count_required_members(Shape& shape, const Grammar& grammar) {
  int left = 0;
  for (auto member = shape.members.rbegin(); member != shape.members.rend(); ++member) {
    member->required_left = left += member->required ? 1 : 0;
    member->generated = member->generated && grammar.shapes[member->key].depth == 0;
  }
}

int min_content_depth(const Shape& shape, const Grammar& grammar) {
  if (shape.count.min > shape.count.max) return kImpossibleDepth;
  int depth = 0;
  if (shape.kind == Kind::kArray) {
    for (int i = 0; i < std::min<int>(shape.count.min, std::ssize(shape.prefix) + 1); ++i) {
      depth = std::max(depth, grammar.choices[shape.item(i)].depth);
    }
    return depth;
  }
  int shallowest = kImpossibleDepth;
  for (const Member& member : shape.members) {
    if (member.required_left > shape.count.max) return kImpossibleDepth;
    if (member.required) depth = std::max(depth, grammar.choices[member.value].depth);
    if (member.generated) shallowest = std::min(shallowest, grammar.choices[member.value].depth);
  }
  return shape.count.min > 0 ? std::max(depth, shallowest) : depth;
}

// Finds lower bounds on the number of distinct values, and stops counting at `enough`.
class ValueCounter {
 public:
  ValueCounter(const Grammar& grammar, int enough, Budget& budget)
      : grammar_(grammar), enough_(enough), budget_(budget) {}

  // Shapes of one kind may overlap, so only the largest counts. The numbers of an enum each have their own shape.
  std::int64_t count_choice(int choice, int depth) {
    std::array<std::int64_t, kKinds> of_kind{};
    std::set<double> constants;
    for (const int number : grammar_.choices[choice].shapes) {
      budget_.spend(8);
      const Shape& shape = grammar_.shapes[number];
      if (shape.depth == kImpossibleDepth) continue;
      if (shape.kind == Kind::kNumber && shape.numbers.min == shape.numbers.max)
        constants.insert(static_cast<double>(shape.numbers.min));
      std::int64_t& count = of_kind[static_cast<int>(shape.kind)];
      count = std::max({count, count_shape(shape, depth), shape.kind == Kind::kNumber ? std::ssize(constants) : 0});
    }
    return std::min(enough_, std::accumulate(of_kind.begin(), of_kind.end(), std::int64_t{0}));
  }

 private:
  static constexpr int kCountedLevels = 3;  // a value nested deeper counts as one

  std::int64_t count_shape(const Shape& shape, int depth) {
    if (shape.kind == Kind::kNumber) return count_numbers(shape.numbers);
    if (shape.kind == Kind::kString) return count_strings(shape);
    if (shape.kind < Kind::kArray || depth == kCountedLevels) return 1;
    return shape.kind == Kind::kArray ? count_arrays(shape, depth) : count_objects(shape, depth);
  }

  // Counts only numbers that are far enough apart to be distinct as doubles.
  std::int64_t count_numbers(const NumberSet& numbers) const {
    const NumberSet counted =
        numbers.intersect({.min = -kOne * 1'000'000'000'000, .max = kOne * 1'000'000'000'000, .step = kOne / 1000});
    const Fixed first = counted.min / counted.step + (counted.min % counted.step > 0 ? 1 : 0);
    const Fixed last = counted.max / counted.step - (counted.max % counted.step < 0 ? 1 : 0);
    return static_cast<std::int64_t>(std::clamp<Fixed>(last - first + 1, 1, enough_));
  }

  // Every prefix that can still end leads to a string of its own, so the count grows one length at a time.
  std::int64_t count_strings(const Shape& shape) {
    std::int64_t finished = 0;
    std::map<int, std::int64_t> prefixes{{0, 1}};  // how many lead to each state
    for (int length = 0; !prefixes.empty(); ++length) {
      std::map<int, std::int64_t> longer;
      std::int64_t unfinished = 0;
      for (const auto& [state, count] : prefixes) {
        if (shape.text->accepts(state) && length >= shape.lengths.min()) finished += count;
        for (const Automaton::Edge& edge : shape.text->edges(state)) {
          budget_.spend(8);
          if (!shape.lengths.can_end(edge.to, length + 1)) continue;
          const std::int64_t added = count * (edge.last - edge.first + 1);
          longer[edge.to] += added;
          unfinished += added;
        }
      }
      if (finished + unfinished >= enough_) return enough_;
      prefixes = std::move(longer);
    }
    return finished;
  }

  std::int64_t count_arrays(const Shape& array, int depth) {
    if (array.count.max == 0) return 1;
    const std::int64_t by_first_item = count_choice(array.item(0), depth + 1) + (array.count.min == 0 ? 1 : 0);
    const bool any_length =
        array.prefix.empty() && !array.unique_items && grammar_.choices[array.rest].depth < kImpossibleDepth;
    return std::max<std::int64_t>(by_first_item, any_length ? array.count.max - array.count.min + 1 : 1);
  }

  std::int64_t count_objects(const Shape& object, int depth) {
    const bool any_count = object.count.min == 0 && object.count.max == LengthLimits::kUnlimited;
    std::int64_t product = 1;
    for (const Member& member : object.members) {
      budget_.spend(1);
      if (product >= enough_ || !member.generated || (!member.required && !any_count)) continue;
      product *= count_choice(member.value, depth + 1) + (member.required ? 0 : 1);
    }
    return std::min(product, enough_);
  }

  const Grammar& grammar_;
  std::int64_t enough_;
  Budget& budget_;
};

}  // namespace

// Depths only decrease, and each iteration fixes one more level, so the loop ends.
void measure_depths(Grammar& grammar, Budget& budget) {
  for (Shape& shape : grammar.shapes) count_required_members(shape, grammar);
  for (bool changed = true; changed;) {
    changed = false;
    for (Shape& shape : grammar.shapes) {
      budget.spend(1 + shape.members.size() + shape.prefix.size());
      if (shape.kind >= Kind::kArray) shape.depth = std::min(kImpossibleDepth, min_content_depth(shape, grammar) + 1);
    }
    for (Choice& choice : grammar.choices) {
      budget.spend(1 + choice.shapes.size());
      for (const int shape : choice.shapes) {
        changed = changed || grammar.shapes[shape].depth < choice.depth;
        choice.depth = std::min(choice.depth, grammar.shapes[shape].depth);
      }
    }
  }
}

bool has_enough_distinct_items(const Shape& array, const Grammar& grammar, Budget& budget) {
  // Each item needs one more value than there are items before it. After the prefix, the last item needs the most.
  for (int index = 1; index < array.count.min; ++index) {
    if (index >= std::ssize(array.prefix)) index = array.count.min - 1;
    if (ValueCounter(grammar, index + 1, budget).count_choice(array.item(index), 0) <= index) return false;
  }
  return true;
}

int innermost_unsatisfiable_choice(const Grammar& grammar, int choice) {
  for (int depth = 0; depth < kMaxDepth && grammar.choices[choice].shapes.size() == 1; ++depth) {
    const std::vector<Member>& members = grammar.shapes[grammar.choices[choice].shapes[0]].members;
    const auto found = std::find_if(members.begin(), members.end(), [&](const Member& member) {
      return member.required && grammar.choices[member.value].depth == kImpossibleDepth;
    });
    if (found == members.end()) break;
    choice = found->value;
  }
  return choice;
}

}  // namespace brinco::schema
