brinco_library(cost SOURCES cost_model.cpp cost_tracker.cpp pass_timer.cpp PUBLIC brinco_model brinco_sample)
