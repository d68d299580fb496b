brinco_library(chat
  SOURCES call_syntax.cpp chat_model.cpp dialect.cpp history.cpp lenient_json.cpp reply_parser.cpp reply_reader.cpp
          special_tokens.cpp tools.cpp
  PUBLIC brinco_base
  PRIVATE brinco_json)
brinco_cold(brinco_chat)
