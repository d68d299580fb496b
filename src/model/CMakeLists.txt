brinco_library(model
  SOURCES attention.cpp config_only.cpp expert_feed_forward.cpp families.cpp gemma3.cpp gemma4.cpp gpt2.cpp gpt_oss.cpp
          granite.cpp layer.cpp lfm2.cpp llama.cpp loading.cpp ministral.cpp per_layer_embedding.cpp phi3.cpp
          qwen3_5.cpp qwen3_moe.cpp recurrent.cpp recurrent_loading.cpp relative_bias.cpp rope.cpp runner.cpp t5.cpp
          transformer.cpp weights.cpp workspace.cpp
  PUBLIC brinco_kv)
