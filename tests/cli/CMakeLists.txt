brinco_test(cli SOURCES input_output_test.cpp LINK brinco_cli_io)
