// Builds the opposite of a rule, for `not`, `if`, dependencies and the overlapping branches of a oneOf.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "schema/rules.h"

namespace brinco::schema {

class Negations {
 public:
  explicit Negations(Budget& budget) : budget_(budget) {}

  // A rule that only values which fail `rule` can meet. It has one branch for each way to fail. Some ways cannot be
  // expressed, such as not being a multiple; those are left out, and the result is then marked `incomplete`.
  const Rule& of(const Rule& rule);

 private:
  Rule& add(const Rule& source, unsigned kinds);
  Rule& add_way_to_fail(Rule& negation, unsigned kinds);
  const Rule* queue(const Rule* rule);

  void negate_scalars(const Rule& rule, Rule& negation);
  void negate_array(const Rule& rule, Rule& negation);
  void negate_object(const Rule& rule, Rule& negation);
  void negate_combinations(const Rule& rule, Rule& negation);

  Budget& budget_;
  std::deque<Rule> rules_;
  std::map<const Rule*, Rule*> negation_of_;
  std::deque<std::pair<const Rule*, Rule*>> pending_;
  const Rule nothing_{.path = "#", .kinds = 0};
};

}  // namespace brinco::schema
