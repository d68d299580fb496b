// Parsing JSON, with limits on size and nesting.
#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace brinco {

inline constexpr int kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20;

// Skips a byte order mark. Errors start with `origin` and give the line and column.
nlohmann::json parse_json(std::string_view text, const std::string& origin);

// The same, keeping the order of keys. Parsing takes linear time, but so does finding one key, hence the limit.
inline constexpr int kMaxOrderedKeys = 4096;
nlohmann::ordered_json parse_ordered_json(std::string_view text, const std::string& origin,
                                          int max_keys = kMaxOrderedKeys);

// An upper bound on the keys and values that parsing the text would make. It allocates nothing.
std::size_t count_json_values(std::string_view text);

// Empties a parsed value. The library's destructor allocates for a container that is not empty, and so would end the
// process when memory has run out.
void clear_without_allocating(nlohmann::ordered_json& value) noexcept;

// The file's top value, which must be an object.
nlohmann::json read_json_object(const std::filesystem::path& path, std::size_t limit = kMaxJsonBytes);

}  // namespace brinco
