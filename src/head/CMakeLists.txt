brinco_library(head
  SOURCES assistant.cpp block_head.cpp chain_head.cpp dflash.cpp eagle3.cpp head.cpp head_loading.cpp heads.cpp
          hidden_states.cpp mtp.cpp
  PUBLIC brinco_model)
