// Reading and writing the values of options. The readers check the type and the range, and throw InvalidArgument under
// the option's name. Limits that depend on the model, such as its vocabulary, are the engine's to check.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "options/option.h"

namespace brinco::options {

// Replaces the option's value.
void set_from_json(const Option& option, const nlohmann::ordered_json& value, Request& request);

// Sets every option that the JSON object in `text` names. Nulls and other keys are ignored.
void set_all_from_json(std::string_view text, Request& request);

// Takes one argument of the option's flag, or the content of the file that it names. A repeated flag adds an item, and
// a boolean flag without a value ignores `text`.
void set_from_text(const Option& option, const std::string& text, Request& request);

// The placeholder for the flag's value in help, such as "N" or "auto|off". Empty if the flag takes none.
std::string value_placeholder(const Option& option);

// The arguments, one for each use of the flag, that give the option its value in `request`. There are none if it has
// the default value.
std::vector<std::string> to_texts(const Option& option, const Request& request);

// The command-line words that reproduce the values of a group's options, apart from those given by file.
std::vector<std::string> to_flags(Group group, const Request& request);

}  // namespace brinco::options
