brinco_test(api
  SOURCES custom_drafter_test.cpp known_draft_test.cpp loading_test.cpp memory_plan_test.cpp request_test.cpp
  LINK brinco_api)
