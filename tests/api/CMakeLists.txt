brinco_test(api SOURCES api_test.cpp known_draft_test.cpp memory_plan_test.cpp LINK brinco_api)
