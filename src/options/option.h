// The table of request options. The command line, the prompts file, the server, Python, Ray and the manual all take
// their names, types, ranges and help from it. To add an option, add its member to Request and its row to table.cpp,
// then run scripts/generate_options.py.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "brinco/request.h"

namespace brinco::options {

// The heading under which an option is shown. A command takes whole groups.
enum class Group { kLength, kJson, kTools, kSampling, kSpeculation, kOutput, kCache };

// A string member that holds a JSON schema.
struct SchemaText {
  std::string* text;
};

// Points to the member of a Request that an option sets. The alternative is the option's type.
using Member = std::variant<bool*, int*, std::optional<int>*, float*, std::optional<float>*,
                            std::optional<std::uint64_t>*, std::string*, SchemaText, std::vector<std::string>*,
                            std::vector<Token>*, std::map<Token, float>*, Accept*, std::optional<ToolChoice>*>;

// The values that a number, or each bias of a map, may take.
struct Range {
  double least = 0;
  double most = std::numeric_limits<int>::max();
  bool excludes_least = false;

  bool contains(double value) const { return (excludes_least ? value > least : value >= least) && value <= most; }
  std::string text() const;  // such as "from 0 to 1"
};

// How the command line gives a value.
enum class FlagForm {
  kPlain,      // the last use wins
  kRepeated,   // each use adds an item
  kCommaList,  // the items in one argument, with commas between them
  kFile,       // the name of a file that holds the value; a schema may also be given directly
};

struct FlagSpec {
  bool offered = true;
  std::string_view short_name{};  // such as "-n"
  std::string_view long_name{};   // if it is not the option's name with dashes
  std::string_view llama_cpp{};   // llama.cpp's spellings, with spaces between them
  FlagForm form = FlagForm::kPlain;
  std::string_view true_word{};  // with false_word, for a boolean that takes a value
  std::string_view false_word{};
};

struct FieldSpec {
  bool offered = true;
  bool chat_only = false;
  std::vector<std::string> names{};  // strongest first; empty means just the option's name
  std::size_t max_size = 0;          // bytes of a string or items of a list; 0 sets no limit beyond the engine's
  std::string_view note{};           // what only the server does with it, for the manual
};

struct Option {
  std::string name;  // in Python, in a prompts file, and in InvalidArgument::field()
  Group group;
  Member (*member)(Request&);
  Range range{};
  std::string_view help;        // one sentence without its full stop, true in every front end
  std::string_view fallback{};  // what applies when it is not given, if that needs saying
  FlagSpec flag{};
  FieldSpec server{};

  // Whether a Ray deployment may set it for all requests. False for options that change the form of a reply, or make
  // its text depend on more than the request and the seed, since a failed replica's reply must be repeatable.
  bool deployment_default = true;

  std::string long_flag() const;  // such as "--top-k"
  std::vector<std::string> server_names() const;

  // One of "bool", "int", "float", "seed", "text", "schema", "texts", "tokens", "biases", "accept" and "tool_choice".
  std::string_view type() const;

  // The accepted values in words, such as "a number from 0 to 1".
  std::string expected() const;
};

// In the order of the help and the manual.
std::span<const Option> table();

// Null if no option has this name.
const Option* find(std::string_view name);

}  // namespace brinco::options
