#include "formats/hub/gguf_model.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/gguf/file_names.h"
#include "formats/names.h"

namespace brinco::hub {

namespace fs = std::filesystem;

GgufModel::GgufModel(const std::string& name, bool all_parts, const DownloadProgress& progress)
    : repository_(name.substr(0, name.rfind(':'))),
      tag_(name.substr(name.rfind(':') + 1)),
      all_parts_(all_parts),
      progress_(progress),
      cache_(cache_folder(), repository_) {}

fs::path GgufModel::locate() const {
  // A repository's files are fetched one at a time, so they lie in the snapshots of whichever commits were newest then.
  std::vector<std::string> cached;
  std::string begun_commit;
  std::string begun;
  for (const std::string& commit : cache_.commits()) {
    const std::vector<std::string> models = gguf::models_among(gguf::files_in(cache_.snapshot(commit), kGgufDepth));
    cached.insert(cached.end(), models.begin(), models.end());
    if (gguf::matching(models, tag_).empty()) continue;
    const std::string first = gguf::choose(models, tag_, repository_);
    if (first_lacking(commit, first).empty()) return cache_.snapshot(commit) / first;
    if (begun.empty()) begun_commit = commit, begun = first;
  }
  if (offline()) {
    const std::string origin = cat(repository_, ": HF_HUB_OFFLINE is set, and the cache");
    if (!begun.empty()) fail(origin, " lacks ", first_lacking(begun_commit, begun));
    if (cached.empty()) fail(origin, " in ", cache_folder().string(), " has none of its GGUF files");
    gguf::choose(gguf::models_among(cached), tag_, origin + " alone is searched");  // throws, with the choices
  }

  Client client(repository_);
  // Parts of different commits need not fit together.
  if (!begun.empty() && fetch(client, begun_commit, begun, true)) return cache_.snapshot(begun_commit) / begun;
  return fetch_newest(client, false);
}

fs::path GgufModel::pull() const {
  Client client(repository_);
  return fetch_newest(client, true);
}

std::vector<std::string> GgufModel::needed_parts(const std::string& first) const {
  return all_parts_ ? gguf::part_names(first) : std::vector{first};
}

// Empty if none is.
std::string GgufModel::first_lacking(const std::string& commit, const std::string& first) const {
  for (const std::string& part : needed_parts(first)) {
    if (!cache_.has(commit, part)) return excerpt(part);
  }
  return {};
}

// False if the hub lacks the commit or a part.
bool GgufModel::fetch(Client& client, const std::string& commit, const std::string& first, bool trust_cache) const {
  for (const std::string& part : needed_parts(first)) {
    if (trust_cache && cache_.has(commit, part)) continue;
    const std::optional<RemoteFile> remote = client.describe(commit, part);
    if (!remote) return false;
    if (!holds(cache_.snapshot(commit) / part, remote->blob)) client.store(*remote, cache_, progress_);
  }
  return true;
}

fs::path GgufModel::fetch_newest(Client& client, bool is_pull) const {
  Listing listing = client.list();
  std::erase_if(listing.files,
                [](const std::string& file) { return std::count(file.begin(), file.end(), '/') > kGgufDepth; });
  const std::string first = gguf::choose(gguf::models_among(listing.files), tag_, repository_);
  // Before gigabytes are fetched in vain.
  for (const std::string& part : needed_parts(first)) {
    if (std::find(listing.files.begin(), listing.files.end(), part) == listing.files.end()) {
      fail(repository_, ": the hub's copy lacks ", excerpt(part));
    }
  }
  if (!fetch(client, listing.commit, first, !is_pull)) {
    fail(repository_, ": the hub lists ", excerpt(first), ", but does not serve all of it");
  }
  // Only a pull changes what the repository's other names stand for.
  if (is_pull || cache_.main_commit().empty()) cache_.set_main_commit(listing.commit);
  return cache_.snapshot(listing.commit) / first;
}

}  // namespace brinco::hub
