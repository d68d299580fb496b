#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cost/cost_model.h"

namespace brinco {

// Keeps one model's pass costs on this machine between processes, under BRINCO_CACHE, else XDG_CACHE_HOME/brinco,
// else ~/.cache/brinco. The costs affect speed only, so a file that is missing, damaged or of another version is
// simply measured again.
class CostCache {
 public:
  // `key` says all that the costs depend on, in one line.
  explicit CostCache(const std::string& key);

  std::optional<CostModel> load() const;

  // Returns why it failed, or nothing.
  std::optional<std::string> save(const CostModel& costs) const;

 private:
  std::string header_;
  std::filesystem::path path_;  // empty when there is no home
};

}  // namespace brinco
