// The ways in which models write the arguments of a call. Each has a file of its own, such as xml_arguments.cpp.
#pragma once

#include <string>
#include <string_view>

#include "chat/lenient_json.h"
#include "chat/tools.h"
#include "schema/reply_rules.h"

namespace brinco::chat {

struct ArgumentSyntax {
  // Reads the arguments at the start of `text` as a JSON object, from where `value` stopped. The JSON stays empty
  // until it is clear that the text has this syntax.
  void (*read)(std::string_view text, const Function& function, LenientValue& value);
  std::string (*write)(const std::string& json_object);

  schema::Notation notation = schema::Notation::kJson;
  std::string_view first{};         // the bracket that opens the arguments, where no marker ends the function's name
  std::string_view last{};          // the start of the call's closing marker, if the notation includes it
  std::string_view quote{};         // a special token that may stand in the arguments
  std::string_view not_in_names{};  // bytes that a parameter's name cannot hold
  bool sorts_keys = false;
};

extern const ArgumentSyntax kJsonArguments;
extern const ArgumentSyntax kXmlArguments;
extern const ArgumentSyntax kGemmaArguments;
extern const ArgumentSyntax kPythonArguments;

}  // namespace brinco::chat
