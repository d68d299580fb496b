brinco_library(base
  SOURCES config_values.cpp file.cpp math.cpp strings.cpp system.cpp top_k.cpp
  PUBLIC Threads::Threads)
