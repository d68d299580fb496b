brinco_library(draft
  SOURCES bridge_drafter.cpp bridged_text.cpp calibrator.cpp continuations.cpp controller.cpp cost_model.cpp
          lookup_drafter.cpp model_drafter.cpp pass_timer.cpp replay.cpp speculator.cpp suffix_index.cpp
          custom_drafter.cpp schema_drafter.cpp token_map.cpp
  PUBLIC brinco_model brinco_sample)
