# No test framework, so that it builds wherever the core does.
add_library(exact_cases OBJECT exact_test.cpp)
target_link_libraries(exact_cases PUBLIC brinco_test_support)
add_executable(exact_test cpu_subjects.cpp)
target_link_libraries(exact_test PRIVATE exact_cases brinco_cpu)
brinco_cold(exact_test)

# The core-only build compiles the same code as the whole one, which runs every case.
if(BRINCO_SANITIZE OR CMAKE_CROSSCOMPILING)
  set(cases 150)
elseif(BRINCO_CORE_ONLY)
  set(cases 30)
else()
  set(cases 600)
endif()
add_test(NAME Exact.EveryPathEqualsTheReference COMMAND exact_test ${cases})
if(cases EQUAL 600)
  add_test(NAME Exact.LongContextsOnSixteenThreads COMMAND exact_test 5 1000000)
endif()
