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

// The same, keeping the order of keys. That takes time quadratic in an object's size, hence the limit.
inline constexpr int kMaxOrderedKeys = 4096;
nlohmann::ordered_json parse_ordered_json(std::string_view text, const std::string& origin);

// The file's top value, which must be an object.
nlohmann::json read_json_object(const std::filesystem::path& path, std::size_t limit = kMaxJsonBytes);

}  // namespace brinco
