# The same checks run on a GPU (scripts/test-gpu) and on its emulation. No test framework, as in ../exact.
# The sanitizers cannot follow the emulation's fibers, and qemu is too slow for them.
if(BRINCO_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_library(cuda_operations OBJECT operations_test.cpp)
add_library(cuda_subjects OBJECT cuda_subjects.cpp)
# As an object, its open_gpu comes before any library's.
add_library(emulated_gpu OBJECT emulated_device.cpp machine.cpp)
foreach(part cuda_operations cuda_subjects emulated_gpu)
  target_link_libraries(${part} PUBLIC brinco_test_support brinco_cuda)
endforeach()
target_compile_options(cuda_operations PRIVATE -O1)
target_compile_options(emulated_gpu PRIVATE -O2)

foreach(device gpu emulated)
  add_executable(${device}_operations_test)
  target_link_libraries(${device}_operations_test PRIVATE cuda_operations)
  add_executable(${device}_exact_test)
  target_link_libraries(${device}_exact_test PRIVATE exact_cases cuda_subjects)
endforeach()
target_link_libraries(emulated_operations_test PRIVATE emulated_gpu)
target_link_libraries(emulated_exact_test PRIVATE emulated_gpu)

# What the core-only build would run here, the whole one does.
if(NOT BRINCO_CORE_ONLY)
  add_executable(machine_test machine_test.cpp)
  target_compile_options(machine_test PRIVATE -O1)
  target_link_libraries(machine_test PRIVATE emulated_gpu)
  add_test(NAME Cuda.TheEmulationNoticesFaults COMMAND machine_test)
  add_test(NAME Cuda.EachOperationAgreesWithTheReference COMMAND emulated_operations_test)
  add_test(NAME Cuda.EveryPathEqualsPlainDecoding COMMAND emulated_exact_test 8)

  # The program's own objects, for tests/python/test_cuda.py.
  get_target_property(libraries brinco LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^brinco_")
  add_executable(emulated_brinco $<TARGET_OBJECTS:brinco>)
  target_link_libraries(emulated_brinco PRIVATE emulated_gpu ${libraries})
  add_dependencies(emulated_brinco brinco)
endif()
