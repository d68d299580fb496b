// What a forecast starts from, measured or assumed.
#pragma once

#include <string>
#include <vector>

#include "plan/simulator.h"

namespace brinco::plan {

// A draft in one format, or the target in another.
struct Contender {
  std::string name;   // as given
  std::string quant;  // the format to ask for; empty if it is the default
  std::string fit;
  Description description;
  CostModel costs;
  Score score;     // without tokens if it could not be loaded
  int source = 0;  // for whoever made it to find it again
};

struct Evidence {
  Description target;
  CostModel costs;
  std::vector<Text> texts;
  std::vector<Contender> drafts;
  std::vector<Contender> formats;
  bool real = true;  // otherwise the texts are invented, and the scores assumed

  // Speculating with lookup, and with `draft` unless it is null.
  Scenario scene(const Contender* draft) const {
    Scenario scene{.texts = texts, .target = {target.shape, costs}, .lookup = real};
    if (draft == nullptr) return scene;
    scene.draft = {draft->description.shape, draft->costs};
    scene.score = &draft->score;
    scene.copy = draft->name == "self";
    return scene;
  }
};

}  // namespace brinco::plan
