brinco_test(api SOURCES api_test.cpp LINK brinco_api)
