#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/fail.h"

namespace brinco {
namespace {

[[noreturn]] void fail_with_errno(const std::filesystem::path& path, int code = errno) {
  fail(path.string(), ": ", std::generic_category().message(code));
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_with_errno(path_);
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail(path_.string(), ": not a regular file");
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

File::~File() { ::close(descriptor_); }

void File::read(std::uint64_t offset, std::size_t count, void* out) const {
  auto* to = static_cast<char*>(out);
  while (count > 0) {
    const ssize_t bytes_read = ::pread(descriptor_, to, count, static_cast<off_t>(offset));
    if (bytes_read < 0 && errno == EINTR) continue;
    if (bytes_read < 0) fail_with_errno(path_);
    if (bytes_read == 0) fail(path_.string(), ": the file ends early, at byte ", offset);
    to += bytes_read;
    offset += bytes_read;
    count -= bytes_read;
  }
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const FileHandle file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_with_errno(path);
  const auto fail_too_large = [&] { fail(path.string(), ": larger than the limit of ", limit, " bytes"); };
  std::error_code size_error;
  if (const auto size = std::filesystem::file_size(path, size_error); !size_error && size > limit) fail_too_large();
  std::string content;
  char buffer[1 << 16];
  while (const std::size_t bytes_read = std::fread(buffer, 1, sizeof buffer, file.get())) {
    if (bytes_read > limit - content.size()) fail_too_large();
    content.append(buffer, bytes_read);
  }
  if (std::ferror(file.get()) != 0) fail_with_errno(path);
  return content;
}

void replace_file(const std::filesystem::path& path, std::string_view content) {
  static std::atomic<int> serial;
  std::error_code ignored;  // fopen gives the better message
  std::filesystem::create_directories(path.parent_path(), ignored);
  const std::string temporary = cat(path.string(), ".", ::getpid(), ".", serial++, ".tmp");
  FileHandle file(std::fopen(temporary.c_str(), "wbe"));
  if (!file) fail_with_errno(path);
  const bool written = std::fwrite(content.data(), 1, content.size(), file.get()) == content.size();
  if (std::fclose(file.release()) != 0 || !written || std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    std::remove(temporary.c_str());
    fail_with_errno(path, code);
  }
}

}  // namespace brinco
