brinco_test(check SOURCES check_test.cpp LINK brinco_check brinco_cli_io brinco_test_support brinco_cpu)
