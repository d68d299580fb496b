// The models that a check is about, and the backends to load them on.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/describe.h"
#include "api/pairing.h"
#include "model/model.h"

namespace brinco::check {

struct Loadable {
  Description about;
  std::function<std::unique_ptr<Model>(Backend&)> load;
};

struct Platform {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;  // empty if it is left out
  bool slow = false;                               // then it gets only a few tokens of a large model
  std::string why_left_out;
};

struct Subject {
  const Vocabulary* vocabulary = nullptr;
  int context = 0;
  Loadable target;
  std::optional<Loadable> draft;
  DrafterMaker make_drafter;  // if there is a draft
  bool bridged = false;
  Platform home;                 // where the plain replies come from
  std::vector<Platform> others;  // which must give the same bits
};

// What a slow platform is given to do, in rows times parameters, unless that is less than the fewest rows.
inline constexpr double kSlowWork = 1.5e9;
inline constexpr int kFewestSlowRows = 3;

// Opens the draft but loads no weights. The result refers to `target`. The reference backend is among the others if its
// fewest rows are within kSlowWork, or if `reference` asks for it.
Subject open_subject(const Checkpoint& target, const EngineOptions& options, bool reference);

}  // namespace brinco::check
