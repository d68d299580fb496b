#include "formats/config.h"

#include "base/fail.h"
#include "formats/json.h"

namespace brinco {
namespace {

constexpr std::size_t kMaxConfigBytes = std::size_t{16} << 20;

// Each flattened key repeats the keys of its parents, so without this limit a small file could fill memory.
constexpr std::size_t kMaxKeyBytes = std::size_t{16} << 20;

void flatten(const nlohmann::json& parent, const std::string& prefix, ConfigValues& config, std::size_t& key_bytes) {
  for (const auto& [name, value] : parent.items()) {
    const std::string key = prefix + name;
    key_bytes += key.size();
    if (key_bytes > kMaxKeyBytes) fail(config.origin, ": its keys come to more than ", kMaxKeyBytes, " bytes");
    if (value.is_structured()) {
      flatten(value, key + ".", config, key_bytes);
      continue;
    }
    ConfigValues::Value& flat = config.values[key];
    if (value.is_boolean()) flat = value.get<bool>();
    if (value.is_number()) flat = value.get<double>();
    if (value.is_string()) flat = value.get<std::string>();
  }
}

}  // namespace

ConfigValues read_config(const std::filesystem::path& file) {
  ConfigValues config{.origin = file.string()};
  std::size_t key_bytes = 0;
  flatten(read_json_object(file, kMaxConfigBytes), "", config, key_bytes);
  return config;
}

}  // namespace brinco
