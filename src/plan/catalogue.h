// Finding the drafts to try. Nothing here uses the network.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "api/describe.h"

namespace brinco::plan {

struct DraftName {
  std::string name;      // to show, and to put in a command
  std::string location;  // to open
};

// Each name once. A folder of several models stands for all of them but the target, which is at `target`.
std::vector<DraftName> expand_drafts(const std::vector<std::string>& names, const std::filesystem::path& target);

// A few of the models in the hub's local cache that are much smaller than the target and have about its vocabulary, or
// are its known draft.
std::vector<DraftName> cached_drafts(const Checkpoint& target, const Description& description);

// Those of q8_0 and q4_0 in which the target's weights are much smaller. `bytes_in` gives their size.
std::vector<std::string> smaller_formats(const Description& target,
                                         const std::function<std::size_t(const std::string& quant)>& bytes_in);

// Whether `name` is a JSON file, or a folder with a config.json and no weights.
bool is_config_only(const std::string& name);

}  // namespace brinco::plan
