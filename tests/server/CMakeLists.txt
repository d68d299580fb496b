brinco_test(server SOURCES guard_test.cpp memory_test.cpp LINK brinco_server brinco_json)
