// Reads the header of one GGUF file of version 2 or 3: its metadata and its table of tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/config_values.h"

namespace brinco::gguf {

// Real files use less than half of each limit.
inline constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{32} << 20;
inline constexpr std::uint64_t kMaxListItems = std::uint64_t{1} << 20;
inline constexpr std::uint64_t kMaxKeys = 1 << 14;
inline constexpr std::uint64_t kMaxTensors = 1 << 15;

// A file, or a buffer in memory that is read like one. Copies refer to the same data.
struct Source {
  static Source file(const std::filesystem::path& path);
  static Source memory(std::string_view bytes);  // the bytes must outlive everything read from this source

  std::string origin;  // the name to show in error messages
  std::uint64_t size = 0;
  std::function<void(std::uint64_t offset, std::size_t count, void* out)> read;  // as File::read
};

// Numbers of every type are read as doubles. A list's key maps to the string "(a list)" in `values`, so that has()
// finds it, and its items are in `lists`.
struct Metadata : ConfigValues {
  // The list's bytes as they are in the file, checked to hold `count` items.
  struct List {
    std::uint32_t item_type = 0;
    std::size_t count = 0;
    std::string bytes;
  };

  // These throw, naming the key, if it is missing or its items have another type. Views live as long as the metadata.
  std::vector<std::string_view> texts(const std::string& key) const;
  std::vector<float> numbers(const std::string& key) const;  // true and false are 1 and 0
  std::string_view bytes(const std::string& key) const;

  std::map<std::string, List> lists;
};

struct TensorEntry {
  std::string name;
  std::vector<std::int64_t> shape;  // outermost first; at most 2^48 values, and at least one
  std::uint32_t type = 0;           // GGUF's number, not checked
  std::uint64_t begin = 0;          // from the start of the file, not checked against its size
};

struct Header {
  Metadata metadata;
  std::vector<TensorEntry> tensors;
};

// The limits above bound its time and memory, whatever sizes the header claims.
Header read_header(const Source& source);

// Whether the file starts as a GGUF file does. Never throws.
bool has_magic(const std::filesystem::path& path);

}  // namespace brinco::gguf
