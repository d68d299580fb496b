brinco_library(chat
  SOURCES arguments.cpp call_rules.cpp call_syntax.cpp chat_model.cpp dialect.cpp history.cpp lenient_json.cpp
          reply_parser.cpp reply_reader.cpp special_tokens.cpp template_traits.cpp tools.cpp
  PUBLIC brinco_base
  PRIVATE brinco_json)
brinco_cold(brinco_chat)
