// Prints the table of request options as JSON.
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "options/values.h"

namespace brinco::options {
namespace {

using Json = nlohmann::ordered_json;

// In the order of the enumerators.
constexpr std::array kGroupNames{"length", "json", "tools", "sampling", "speculation", "output", "cache"};
constexpr std::array kFormNames{"plain", "repeated", "comma_list", "file"};

Json flag_json(const Option& option) {
  const FlagSpec& flag = option.flag;
  if (!flag.offered) return nullptr;
  return {{"short", flag.short_name},
          {"long", option.long_flag()},
          {"llama_cpp", flag.llama_cpp},
          {"placeholder", value_placeholder(option)},
          {"form", kFormNames[static_cast<int>(flag.form)]}};
}

Json server_json(const Option& option) {
  const FieldSpec& field = option.server;
  if (!field.offered) return nullptr;
  return {{"names", option.server_names()},
          {"chat_only", field.chat_only},
          {"max_size", field.max_size},
          {"note", field.note}};
}

Json table_json() {
  Json rows = Json::array();
  for (const Option& option : table()) {
    rows.push_back({{"name", option.name},
                    {"group", kGroupNames[static_cast<int>(option.group)]},
                    {"type", option.type()},
                    {"least", option.range.least},
                    {"most", option.range.most},
                    {"expected", option.expected()},
                    {"help", option.help},
                    {"fallback", option.fallback},
                    {"flag", flag_json(option)},
                    {"server", server_json(option)},
                    {"deployment_default", option.deployment_default}});
  }
  return rows;
}

}  // namespace
}  // namespace brinco::options

int main() {
  try {
    std::cout << brinco::options::table_json().dump(1) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
