// Blobs: the files of the Hugging Face cache, each named after the hash of its content.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace brinco::hub {

struct BlobId {
  std::string hash;  // SHA-256 for a file in Git LFS, and Git's SHA-1 of the blob otherwise
  std::uint64_t size = 0;
};

// True if `file` exists and has exactly this content.
bool has_content(const std::filesystem::path& file, const BlobId& id);

// A blob that is being written. What was appended stays on disk for a later process to continue. The caller holds the
// blob's lock.
class PartialBlob {
 public:
  PartialBlob(std::filesystem::path blob, BlobId id);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  static std::filesystem::path path_of(const std::filesystem::path& blob);

  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void restart();

  // Gives the file its final name if its hash is right. Otherwise empties it and returns false.
  bool finish();

  class Digest;

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path blob_;
  BlobId id_;
  std::unique_ptr<Digest> digest_;
  std::uint64_t size_ = 0;
  int descriptor_ = -1;
};

}  // namespace brinco::hub
