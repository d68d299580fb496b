brinco_library(check
  SOURCES check.cpp harness.cpp rejection_rule.cpp subject.cpp transcript.cpp tree_drafter.cpp
  PUBLIC brinco_api
  PRIVATE brinco_cpu)
brinco_cold(brinco_check)
