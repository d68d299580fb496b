brinco_library(chat
  SOURCES arguments.cpp call_rules.cpp call_syntax.cpp chat_model.cpp dialect.cpp gemma_arguments.cpp harmony.cpp
          history.cpp json_arguments.cpp lenient_json.cpp python_arguments.cpp reply_parser.cpp reply_reader.cpp
          special_tokens.cpp template_traits.cpp tools.cpp xml_arguments.cpp
  PUBLIC brinco_base
  PRIVATE brinco_json)
brinco_cold(brinco_chat)
