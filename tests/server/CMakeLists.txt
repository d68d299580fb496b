brinco_test(server SOURCES guard_test.cpp LINK brinco_server)
