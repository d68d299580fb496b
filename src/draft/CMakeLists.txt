brinco_library(draft
  SOURCES bridge_drafter.cpp bridged_text.cpp calibrator.cpp candidates.cpp continuations.cpp controller.cpp
          custom_drafter.cpp draft_planner.cpp head_drafter.cpp head_logits.cpp lookup_drafter.cpp model_drafter.cpp
          row_chooser.cpp schema_drafter.cpp speculator.cpp suffix_index.cpp token_map.cpp
  PUBLIC brinco_cost brinco_head brinco_sample)
