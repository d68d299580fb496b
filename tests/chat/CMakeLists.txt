brinco_test(chat SOURCES chat_model_test.cpp history_test.cpp reply_parser_test.cpp LINK brinco_chat brinco_template)
