brinco_library(model
  SOURCES families.cpp gpt2.cpp llama.cpp rope.cpp runner.cpp transformer.cpp weights.cpp
  PUBLIC brinco_kv)
