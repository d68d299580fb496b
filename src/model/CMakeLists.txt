brinco_library(model
  SOURCES families.cpp gpt2.cpp llama.cpp relative_bias.cpp rope.cpp runner.cpp t5.cpp transformer.cpp weights.cpp
  PUBLIC brinco_kv)
