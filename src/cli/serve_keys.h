// The API keys of `serve`. No error shows a key.
#pragma once

#include <string>
#include <vector>

namespace brinco::cli {

// Reads the keys of --api-key, of each --api-key-file and of BRINCO_API_KEY. A source that gives none is an error,
// since it would otherwise leave the server open.
std::vector<std::string> read_api_keys(const std::vector<std::string>& given, const std::vector<std::string>& files);

}  // namespace brinco::cli
