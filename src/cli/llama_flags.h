// Translates llama.cpp's flags into Brinco's. A command line that is already valid keeps its meaning.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace brinco::cli {

// One of the command's own flags.
struct OwnFlag {
  std::string name;  // the long one
  bool takes_value = false;
};
using FindFlag = std::function<std::optional<OwnFlag>(const std::string& spelling)>;

struct Translation {
  std::vector<std::string> words;
  std::vector<std::string> notes;                // a line for each flag that is ignored or means something else here
  std::map<std::string, std::string> spellings;  // from our names to those that the line used
};

// `words` follow the command's name. Throws UsageError for a flag that would change the text and has no equivalent.
Translation translate_llama_flags(std::span<const std::string> words, const FindFlag& find);

}  // namespace brinco::cli
