brinco_library(base
  SOURCES config_values.cpp file.cpp math.cpp strings.cpp system.cpp tensor_views.cpp text_codec.cpp top_k.cpp
  PUBLIC Threads::Threads)
