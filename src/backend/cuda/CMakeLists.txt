# nvcc compiles one file, so it runs as a plain command: the other languages' options stay as they are, and turning
# BRINCO_CUDA on in a build folder recompiles nothing else.
option(BRINCO_CUDA "Build the CUDA backend, which needs nvcc" OFF)
set(BRINCO_CUDA_ARCHITECTURES 80 86 89 90 CACHE STRING "Compute capabilities, ascending; later GPUs compile the last")

brinco_library(no_gpu SOURCES no_gpu.cpp PUBLIC brinco_backend)
set(gpu brinco_no_gpu)

if(BRINCO_CUDA)
  find_program(BRINCO_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin PATHS /usr/local/cuda)
  if(NOT BRINCO_NVCC)
    message(FATAL_ERROR "BRINCO_CUDA needs nvcc: put it on PATH, or name it with -DBRINCO_NVCC=")
  endif()
  # What is on PATH may be a script or a link, so it is asked where its toolkit lies.
  execute_process(COMMAND ${BRINCO_NVCC} --dryrun -c none.cu ERROR_VARIABLE settings OUTPUT_QUIET)
  string(REGEX MATCH "#\\$ _HERE_=([^\n]*)" here "${settings}")
  find_library(runtime cudart_static NO_CACHE REQUIRED HINTS "${CMAKE_MATCH_1}/.."
    PATH_SUFFIXES lib64 lib targets/${CMAKE_SYSTEM_PROCESSOR}-linux/lib)

  # As -ffp-contract=off does, -fmad=false fuses only where the source says so. 1675 warns of GCC's pragmas.
  set(flags -std=c++20 -O3 -fmad=false --expt-relaxed-constexpr -diag-suppress=1675 --threads=0 -Xcompiler=-fPIC
    -ccbin=${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include)
  if(BRINCO_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  foreach(number IN LISTS BRINCO_CUDA_ARCHITECTURES)
    list(APPEND flags -gencode=arch=compute_${number},code=sm_${number})
  endforeach()
  list(GET BRINCO_CUDA_ARCHITECTURES -1 last)
  list(APPEND flags -gencode=arch=compute_${last},code=compute_${last})

  set(object ${CMAKE_CURRENT_BINARY_DIR}/gpu.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${BRINCO_NVCC} ${flags} -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/gpu.cu -o ${object}
    DEPENDS gpu.cu
    DEPFILE ${object}.d
    COMMENT "Building the CUDA kernels"
    VERBATIM)
  # The static runtime looks for the driver only when it is first called, so the program starts without one.
  brinco_library(gpu SOURCES ${object} PRIVATE ${runtime} ${CMAKE_DL_LIBS} rt Threads::Threads)
  set_target_properties(brinco_gpu PROPERTIES LINKER_LANGUAGE CXX)
  set(gpu brinco_gpu)
endif()

brinco_library(cuda SOURCES cuda_backend.cpp packing.cpp PUBLIC brinco_backend PRIVATE brinco_cpu ${gpu})
