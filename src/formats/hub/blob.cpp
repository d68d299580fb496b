#include "formats/hub/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/fail.h"
#include "base/file.h"

namespace brinco::hub {

namespace fs = std::filesystem;

class PartialBlob::Digest {
 public:
  explicit Digest(const BlobId& id) {
    const bool git = id.hash.size() == 40;
    check(context_ && EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
    if (git) add("blob " + std::to_string(id.size) + '\0');
  }

  void add(std::string_view bytes) { check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1); }

  void add_file(const File& file) {
    std::string piece;
    for (std::uint64_t at = 0; at < file.size(); at += piece.size()) {
      piece.resize(std::min<std::uint64_t>(file.size() - at, 1 << 20));
      file.read(at, piece.size(), piece.data());
      add(piece);
    }
  }

  // Ends the digest.
  std::string hex() {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    check(EVP_DigestFinal_ex(context_.get(), bytes, &count) == 1);
    constexpr char kDigits[] = "0123456789abcdef";
    std::string text;
    for (unsigned i = 0; i < count; ++i) text += {kDigits[bytes[i] >> 4], kDigits[bytes[i] & 15]};
    return text;
  }

 private:
  static void check(bool done) {
    if (!done) fail("OpenSSL cannot compute the hash of a download");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

bool has_content(const fs::path& file, const BlobId& id) {
  std::error_code absent;
  if (fs::file_size(file, absent) != id.size || absent) return false;
  PartialBlob::Digest digest(id);
  digest.add_file(File(file));
  return digest.hex() == id.hash;
}

PartialBlob::PartialBlob(fs::path blob, BlobId id)
    : blob_(std::move(blob)), id_(std::move(id)), digest_(std::make_unique<Digest>(id_)) {
  const fs::path path = path_of(blob_);
  std::error_code absent;
  if (fs::file_size(path, absent) <= id_.size && !absent) {
    const File earlier(path);
    digest_->add_file(earlier);
    size_ = earlier.size();
  }
  descriptor_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (size_ == 0 ? O_TRUNC : 0), 0666);
  if (descriptor_ < 0) fail_with_errno();
}

PartialBlob::~PartialBlob() {
  ::close(descriptor_);
  if (size_ == 0) std::remove(path_of(blob_).c_str());
}

fs::path PartialBlob::path_of(const fs::path& blob) { return blob.string() + ".incomplete"; }

void PartialBlob::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_with_errno();
    digest_->add(bytes.substr(0, written));
    size_ += written;
    bytes.remove_prefix(written);
  }
}

void PartialBlob::restart() {
  if (::ftruncate(descriptor_, 0) != 0) fail_with_errno();
  digest_ = std::make_unique<Digest>(id_);
  size_ = 0;
}

bool PartialBlob::finish() {
  if (digest_->hex() != id_.hash) {
    restart();
    return false;
  }
  // Without the sync, a power cut could leave a file with its final name but without its content.
  if (::fsync(descriptor_) != 0 || std::rename(path_of(blob_).c_str(), blob_.c_str()) != 0) fail_with_errno();
  return true;
}

void PartialBlob::fail_with_errno() const {
  const int code = errno;
  fail(path_of(blob_).string(), ": ", std::generic_category().message(code));
}

}  // namespace brinco::hub
