cmake_minimum_required(VERSION 3.21)
project(brinco VERSION 0.1.0 LANGUAGES CXX)

option(BRINCO_TESTS "Build the tests" OFF)
option(BRINCO_CORE_ONLY "Build only the compute core, which needs nothing but the standard library" OFF)
option(BRINCO_WERROR "Treat warnings as errors" OFF)
set(BRINCO_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/Brinco.cmake)

foreach(part base batch backend sample kv model draft engine)
  add_subdirectory(src/${part})
endforeach()
if(NOT BRINCO_CORE_ONLY)
  foreach(part formats text api cli)
    add_subdirectory(src/${part})
  endforeach()
endif()
add_subdirectory(benchmarks/shape)

if(BRINCO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
