// One GGUF model among the files of a hub repository.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/hub/cache.h"
#include "formats/hub/client.h"

namespace brinco::hub {

// How many folders deep GGUF files are looked for. Large models often have a folder for each type.
inline constexpr int kGgufDepth = 3;

class GgufModel {
 public:
  // `name` is org/name:TAG, where org/name is already validated. If `all_parts` is false, only the first part is
  // fetched.
  GgufModel(const std::string& name, bool all_parts, const HubCallbacks& callbacks);

  // These implement locate_model and pull_model for a GGUF model.
  std::filesystem::path locate() const;
  std::filesystem::path pull() const;

 private:
  std::vector<std::string> needed_parts(const std::string& first) const;
  std::string first_missing_part(const std::string& commit, const std::string& first) const;
  bool fetch(Client& client, const std::string& commit, const std::string& first, bool trust_cache) const;
  std::filesystem::path fetch_newest(Client& client, bool is_pull) const;

  std::string repository_;
  std::string tag_;
  bool all_parts_;
  const HubCallbacks& callbacks_;
  Cache cache_;
};

}  // namespace brinco::hub
