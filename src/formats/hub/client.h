// The hub's protocol for one model: what a file is, and its bytes.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "brinco/download.h"
#include "formats/hub/blob.h"
#include "formats/hub/cache.h"
#include "formats/hub/http.h"

namespace brinco::hub {

// The commit and the hash are checked to be hexadecimal, so they are safe in paths.
struct RemoteFile {
  std::string name;
  std::string commit;
  BlobId blob;
};

struct Listing {
  std::string commit;
  std::vector<std::string> files;  // paths that cannot lead out of a folder
};

// To end an error about a model that lacks one of transformers' files.
std::string gguf_advice(const std::string& model);

class Client {
 public:
  enum class Patience {
    kFull,
    kGlance,  // one try of a few seconds, for a question that can go unanswered
  };

  // `model` is org/name.
  explicit Client(std::string model);

  // Empty if there is no such model, revision or file. `revision` is "main" or a commit.
  std::optional<RemoteFile> describe(const std::string& revision, const std::string& file,
                                     Patience patience = Patience::kFull);

  // Says why describe() last came back empty, where `file` is one that every model has.
  [[noreturn]] void fail_not_found(const std::string& file) const;

  // The files of the main branch. Throws if there is no such model.
  Listing list();

  // Puts the file in its snapshot, and downloads it unless the cache has a sound blob of it. `progress` may be empty.
  void store(const RemoteFile& file, const Cache& cache, const DownloadProgress& progress);

 private:
  // Creates `blob`, continuing an earlier attempt if there was one. The caller holds its lock.
  void download(const RemoteFile& file, const std::filesystem::path& blob,
                const std::function<void(std::uint64_t done)>& progress);
  std::string url_of(const std::string& revision, const std::string& file) const;
  std::optional<RemoteFile> ask(const std::string& revision, const std::string& file, long limit_seconds);
  std::string read_listing();
  [[noreturn]] void fail_no_model() const;
  void transfer(const RemoteFile& file, PartialBlob& partial, const std::function<void(std::uint64_t)>& progress);
  [[noreturn]] void refuse(const Response& response, const std::string& url, const std::string& file) const;

  std::string model_;
  Http http_;
  bool model_exists_ = false;  // as far as the last 404 told
};

}  // namespace brinco::hub
