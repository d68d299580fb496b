brinco_library(check
  SOURCES check.cpp harness.cpp loaded_models.cpp rejection_rule.cpp scenario.cpp subject.cpp tally.cpp transcript.cpp
          tree_drafter.cpp
  PUBLIC brinco_api
  PRIVATE brinco_cpu)
brinco_cold(brinco_check)
