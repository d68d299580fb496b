# No test framework, so that it builds wherever the core does.
add_executable(exact_test exact_test.cpp)
target_link_libraries(exact_test PRIVATE brinco_test_support brinco_cpu)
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
