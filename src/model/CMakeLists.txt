brinco_library(model
  SOURCES families.cpp gemma3.cpp gpt2.cpp llama.cpp llama_style.cpp phi3.cpp relative_bias.cpp rope.cpp runner.cpp
          t5.cpp transformer.cpp weights.cpp
  PUBLIC brinco_kv)
