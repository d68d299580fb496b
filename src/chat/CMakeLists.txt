brinco_library(chat
  SOURCES call_syntax.cpp chat_model.cpp dialect.cpp reply_parser.cpp reply_reader.cpp tools.cpp
  PUBLIC brinco_base
  PRIVATE brinco_json)
brinco_cold(brinco_chat)
