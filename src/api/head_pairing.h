// Finds the trained head that EngineOptions asks for. Loading, `brinco check` and `brinco inspect` all use this.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "api/describe.h"
#include "model/model.h"

namespace brinco {

struct HeadInfo {
  std::string kind;  // as head_kind() names it
  std::string name;  // as in ModelInfo; "MTP head" for the target's own
  std::string path;
  Description description;  // of what the head adds to the target, in the format that it would run in
};

struct HeadPairing {
  HeadInfo info;
  Description with_target;  // the target's, with the head's weights, cache groups and buffers added
  ConfigValues config;
  std::shared_ptr<const TensorStore> tensors;  // for the model's own head, the target's checkpoint must outlive them

  // Loads the head from `store`, which is `tensors` or a view of them.
  std::unique_ptr<Model> attach(std::unique_ptr<Model> target, const TensorStore& store, Backend& backend) const;
};

// The hub name of the draft model or head that "auto" stands for. Empty if none is known, or the model has its own
// head.
std::string auto_draft(const Checkpoint& target);

// The head that options.draft names. Without a name it is the model's own, and for "auto" that or else a published one.
// Nothing if there is none, or if the name is a draft model's. It loads no weights, but throws for all that loading
// would refuse.
std::optional<HeadPairing> pair_with_head(const Checkpoint& target, const Description& about,
                                          const EngineOptions& options);

}  // namespace brinco
