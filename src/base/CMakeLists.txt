brinco_library(base SOURCES config_values.cpp file.cpp tensor.cpp PUBLIC Threads::Threads)
