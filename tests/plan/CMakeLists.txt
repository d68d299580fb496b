brinco_test(plan SOURCES plan_test.cpp LINK brinco_plan)
