// Helpers for the fuzz targets. A finding is a crash, a hang, a failed check, or any exception but brinco::Error.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/error.h"

namespace brinco::fuzz {

inline void check(bool holds, std::string_view what) {
  if (holds) return;
  std::fprintf(stderr, "check failed: %.*s\n", static_cast<int>(what.size()), what.data());
  std::abort();
}

// Runs `action`. It may throw brinco::Error, but the message must be a single line.
template <typename Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    check(!message.empty() && message.find('\n') == std::string::npos, "one line: " + message);
  }
}

// An input holds several files or texts, with a line "@@@" between them. Never empty.
inline std::vector<std::string_view> sections(const std::uint8_t* data, std::size_t size) {
  constexpr std::string_view kDivider = "\n@@@\n";
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  std::vector<std::string_view> found;
  for (std::size_t at = 0; (at = rest.find(kDivider)) != std::string_view::npos;) {
    found.push_back(rest.substr(0, at));
    rest.remove_prefix(at + kDivider.size());
  }
  found.push_back(rest);
  return found;
}

// A temporary folder, for readers that take paths.
class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "brinco-fuzz-XXXXXX";
    check(::mkdtemp(pattern.data()) != nullptr, "a temporary folder");
    folder_ = pattern;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const std::filesystem::path& folder() const { return folder_; }

  // Returns the file's path.
  std::filesystem::path write(std::string_view name, std::string_view content) const {
    std::ofstream file(folder_ / name, std::ios::binary);
    check(file.write(content.data(), std::ssize(content)).flush().good(), "a temporary file");
    return folder_ / name;
  }

 private:
  std::filesystem::path folder_;
};

}  // namespace brinco::fuzz
