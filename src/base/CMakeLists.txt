brinco_library(base
  SOURCES config_values.cpp file.cpp math.cpp strings.cpp system.cpp text_codec.cpp top_k.cpp
  PUBLIC Threads::Threads)
