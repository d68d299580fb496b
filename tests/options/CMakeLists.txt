brinco_test(options SOURCES options_test.cpp LINK brinco_options)
