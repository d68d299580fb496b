// Reading and replacing files. Errors name the path and the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace brinco {

// A regular file, open for reading at any offset from any thread.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  // Reads exactly `count` bytes or throws.
  void read(std::uint64_t offset, std::size_t count, void* out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

// Reads a whole file or pipe. Throws as soon as it turns out to be longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

// Replaces the file atomically: a reader sees either the old content or the new. Creates missing folders.
void replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace brinco
