#include "api/cost_cache.h"

#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/system.h"

namespace brinco {
namespace {

constexpr int kFormatVersion = 2;

std::filesystem::path cache_folder() {
  if (std::string own = environment("BRINCO_CACHE"); !own.empty()) return own;
  if (const std::string caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches + "/brinco";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/brinco";
}

}  // namespace

CostCache::CostCache(const std::string& key)
    : header_(cat("brinco pass costs, format ", kFormatVersion, ", release ", BRINCO_VERSION, "\n", key, "\n")) {
  std::uint64_t hash = 0;
  for (const char c : key) hash = mix(hash, static_cast<unsigned char>(c));
  if (const auto folder = cache_folder(); !folder.empty()) path_ = folder / cat("costs-", std::hex, hash, ".txt");
}

std::optional<CostModel> CostCache::load() const {
  try {
    const std::string text = read_file(path_, 4096);
    if (!text.starts_with(header_)) return std::nullopt;
    return CostModel::parse(text.substr(header_.size()));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> CostCache::save(const CostModel& costs) const {
  if (path_.empty()) return "neither BRINCO_CACHE nor HOME is set";
  try {
    replace_file(path_, header_ + costs.serialise() + "\n");
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace brinco
