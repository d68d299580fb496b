// How a draft model fits a target. Loading and `brinco inspect` both use this.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "api/describe.h"
#include "draft/token_map.h"

namespace brinco {

class Drafter;
class Runner;

enum class Fit { kSameIds, kMapped, kBridged, kUnusable };

// "same_ids", "mapped", "bridged" or "unusable".
const char* fit_name(Fit fit);

// Makes a drafter on the draft model's runner. The target's checkpoint must outlive both the maker and the drafter.
using DrafterMaker = std::function<std::unique_ptr<Drafter>(Runner&)>;

struct Pairing {
  std::string name;                              // options.draft, or the hub name that "auto" stands for
  std::shared_ptr<const Checkpoint> checkpoint;  // the draft's, which for "self" is the target's
  Description description;                       // the draft's, in the format that it would run in
  Overlap overlap;
  Fit fit = Fit::kUnusable;
  std::string reason;
  DrafterMaker make_drafter;  // empty if unusable
};

// Whether EngineOptions::draft names anything.
inline bool names_draft(const std::string& draft) { return !draft.empty() && draft != "none"; }

// `draft` itself, unless it is "auto" and a small model is known for the target. Then it is that model's hub name.
std::string draft_name(const std::string& draft, const ConfigValues& target);

// Opens the draft that options.draft names, but loads no weights. `shape` is the target's.
Pairing pair_with_draft(const Checkpoint& target, const ModelShape& shape, const EngineOptions& options);

}  // namespace brinco
