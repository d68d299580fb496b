# Compiler settings and the helpers that every folder uses.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Most of the compiler's time goes to the same headers and templates in every file, so a library's files are compiled
# together. Names that are local to a file must therefore be unique within its library.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Exactness: a multiply and an add fuse only where the source says so.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC 12 warns falsely on std::string concatenation.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-subobject-linkage) # In a unity build, GCC takes each source file for a header.
endif()
if(BRINCO_WERROR)
  add_compile_options(-Werror)
endif()
if(BRINCO_SANITIZE)
  add_compile_options(-fsanitize=${BRINCO_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${BRINCO_SANITIZE})
endif()
if(BRINCO_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)

# brinco_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) defines the static library brinco_NAME.
function(brinco_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(brinco_${name} STATIC ${ARG_SOURCES})
  target_include_directories(brinco_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(brinco_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# brinco_cold(TARGET...) marks code whose speed no user waits for. It compiles much faster at -O1.
function(brinco_cold)
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-O[23]")
    foreach(target ${ARGN})
      target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
    endforeach()
  endif()
endfunction()

# brinco_test(NAME SOURCES ... LINK ...) defines the GoogleTest program NAME_test and registers its cases.
function(brinco_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD OFF) # Test files choose their local names freely.
  target_compile_options(${name}_test PRIVATE -O1) # Test bodies compile several times faster.
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST)
endfunction()
