#include "formats/hub.h"

#include <optional>
#include <vector>

#include "base/fail.h"
#include "formats/gguf/file_names.h"
#include "formats/gguf/header.h"
#include "formats/hub/cache.h"
#include "formats/hub/client.h"
#include "formats/hub/gguf_model.h"
#include "formats/names.h"
#include "formats/safetensors.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;

constexpr char kConfig[] = "config.json";

// The hub's rule for an organisation or a repository.
bool is_hub_word(std::string_view word) {
  constexpr char kAllowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  constexpr auto kNowhere = std::string_view::npos;
  const auto inner_only = [](char c) { return c == '-' || c == '.'; };
  return !word.empty() && word.size() <= 96 && word.find_first_not_of(kAllowed) == kNowhere &&
         !inner_only(word.front()) && !inner_only(word.back()) && word.find("--") == kNowhere &&
         word.find("..") == kNowhere;
}

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return slash != std::string_view::npos && is_hub_word(name.substr(0, slash)) && is_hub_word(name.substr(slash + 1));
}

// Safetensors weights win over GGUF files beside them.
fs::path model_in_folder(const fs::path& folder) {
  if (has_safetensors(folder)) return folder;
  const std::vector<std::string> models = gguf::models_among(gguf::files_in(folder, 0));
  return models.empty() ? folder : folder / gguf::choose(models, "", excerpt(folder.string()));
}

// The model on this machine, or nothing for a hub name with or without a tag. Throws for anything else.
std::optional<fs::path> find_local(const std::string& name) {
  if (name.empty()) fail("the model's name is empty; give a folder, a GGUF file or a hub name (org/name)");
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (fs::is_directory(status)) return model_in_folder(name);
  if (fs::exists(status)) {
    // Ollama's files, for one, have no extension.
    if (gguf::has_extension(name) || gguf::has_magic(name)) return gguf::part_names(name).front();
    fail(excerpt(name), ": this is a file, but not a GGUF file; give the model's folder");
  }
  const std::size_t colon = name.rfind(':');
  const std::string before = name.substr(0, colon);
  if (colon != std::string::npos) {
    if (std::error_code absent; fs::is_directory(before, absent)) {
      const std::vector<std::string> models = gguf::models_among(gguf::files_in(before, hub::kGgufDepth));
      return fs::path(before) / gguf::choose(models, name.substr(colon + 1), excerpt(before));
    }
    if (is_hub_name(before)) return {};
  }
  if (error == std::errc::permission_denied) fail(excerpt(name), ": ", error.message());
  if (gguf::has_extension(name)) fail(excerpt(name), ": no such file; one on the hub is named org/name:FILE.gguf");
  if (is_hub_name(name)) return {};
  fail(excerpt(name), ": no such folder, and not a hub name of the form org/name");
}

// Brings a file into the snapshot if it can, and says whether it is there.
using Obtain = std::function<bool(const std::string& file)>;

// The one list of what Brinco reads. Returns the first thing that the model needs and lacks, or nothing.
std::string gather(const fs::path& snapshot, ModelFiles files, const Obtain& obtain) {
  if (!obtain(kConfig)) return kConfig;
  for (const char* optional : {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                               "added_tokens.json", "chat_template.jinja"}) {
    obtain(optional);
  }
  if (!obtain("tokenizer.json") && !(obtain("vocab.json") && obtain("merges.txt")) && !obtain("tokenizer.model") &&
      !obtain("spiece.model")) {
    return "tokenizer.json, vocab.json with merges.txt, tokenizer.model or spiece.model";
  }
  if (files == ModelFiles::kText) return {};

  std::error_code absent;
  const bool sharded = fs::exists(snapshot / kWeightsIndex, absent) && !fs::exists(snapshot / kWeightsFile, absent);
  if (!sharded && obtain(kWeightsFile)) return {};
  if (!obtain(kWeightsIndex)) return cat("safetensors weights (", kWeightsFile, " or shards)");
  for (const std::string& shard : shard_names(snapshot / kWeightsIndex)) {
    if (!obtain(shard)) return shard;
  }
  return {};
}

class HubModel {
 public:
  HubModel(const std::string& name, ModelFiles files, const DownloadProgress& progress)
      : name_(name), files_(files), progress_(progress), cache_(hub::cache_folder(), name) {}

  fs::path locate() {
    const std::string commit = cache_.main_commit();
    std::string lacking;
    bool certain = true;  // that the hub has no optional file which the cache is without
    if (!commit.empty()) {
      lacking = gather(cache_.snapshot(commit), files_, [&](const std::string& file) {
        if (cache_.has(commit, file)) return true;
        certain = certain && cache_.known_absent(commit, file);
        return false;
      });
    }
    const bool usable = !commit.empty() && lacking.empty();
    if (usable && (certain || hub::offline())) return cache_.snapshot(commit);
    if (hub::offline()) {
      fail(name_, ": HF_HUB_OFFLINE is set, and ",
           commit.empty() ? "this is neither a folder nor a model in " + hub::cache_folder().string()
                          : "the cache lacks " + lacking);
    }

    // A snapshot is finished at its own commit: only a pull changes the model that a name stands for.
    hub::Client client(name_);
    if (usable) return answers_for(client, commit) ? fetch(client, commit, Trust::kCache) : cache_.snapshot(commit);
    const bool same = !commit.empty() && client.describe(commit, kConfig);
    return fetch(client, same ? commit : newest_commit(client), Trust::kCache);
  }

  fs::path pull() {
    hub::Client client(name_);
    return fetch(client, newest_commit(client), Trust::kHashes);
  }

 private:
  enum class Trust { kCache, kHashes };

  static bool answers_for(hub::Client& client, const std::string& commit) {
    try {
      return client.describe(commit, kConfig, hub::Client::Patience::kGlance).has_value();
    } catch (const Error&) {
      return false;
    }
  }

  static std::string newest_commit(hub::Client& client) {
    const std::optional<hub::RemoteFile> config = client.describe("main", kConfig);
    if (!config) client.fail_not_found(kConfig);
    return config->commit;
  }

  fs::path fetch(hub::Client& client, const std::string& commit, Trust trust) {
    fs::path snapshot = cache_.snapshot(commit);
    std::vector<std::string> absent;
    const std::string lacking = gather(snapshot, files_, [&](const std::string& file) {
      if (trust == Trust::kCache && cache_.has(commit, file)) return true;
      const std::optional<hub::RemoteFile> remote = client.describe(commit, file);
      if (!remote) {
        absent.push_back(file);
      } else if (!hub::holds(snapshot / file, remote->blob)) {
        client.store(*remote, cache_, progress_);
      }
      return remote.has_value();
    });
    if (!lacking.empty()) fail(name_, ": the hub's copy lacks ", lacking, hub::gguf_advice(name_));
    for (const std::string& file : absent) cache_.note_absent(commit, file);
    cache_.set_main_commit(commit);  // Last, so that a pull cut short leaves the older revision in use.
    return snapshot;
  }

  const std::string& name_;
  ModelFiles files_;
  const DownloadProgress& progress_;
  hub::Cache cache_;
};

}  // namespace

fs::path locate_model(const std::string& name, ModelFiles files, const DownloadProgress& progress) {
  if (const std::optional<fs::path> local = find_local(name)) return *local;
  if (!is_hub_name(name)) return hub::GgufModel(name, files == ModelFiles::kAll, progress).locate();
  return HubModel(name, files, progress).locate();
}

fs::path pull_model(const std::string& name, const DownloadProgress& progress) {
  if (hub::offline() || find_local(name)) return locate_model(name, ModelFiles::kAll, progress);
  if (!is_hub_name(name)) return hub::GgufModel(name, true, progress).pull();
  return HubModel(name, ModelFiles::kAll, progress).pull();
}

}  // namespace brinco
