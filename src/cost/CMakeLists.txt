brinco_library(cost
  SOURCES cost_model.cpp cost_tracker.cpp hardware.cpp pass_timer.cpp timings.cpp
  PUBLIC brinco_model brinco_sample)
