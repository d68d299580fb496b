brinco_test(service SOURCES reply_parser_test.cpp LINK brinco_service)
