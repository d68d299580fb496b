# The package's own CMake file insists on the web server of its other parts.
find_path(PROMETHEUS_INCLUDE_DIR prometheus/registry.h REQUIRED)
find_library(PROMETHEUS_CORE_LIBRARY prometheus-cpp-core REQUIRED)

brinco_library(service
  SOURCES choice.cpp error_response.cpp generation.cpp memory_budget.cpp metrics.cpp parsed_request.cpp
          reply_memory.cpp request_body.cpp response_writer.cpp routes.cpp served_model.cpp service.cpp workers.cpp
  PUBLIC brinco_api
  PRIVATE brinco_chat_json brinco_options Threads::Threads ${PROMETHEUS_CORE_LIBRARY})
target_include_directories(brinco_service SYSTEM PRIVATE ${PROMETHEUS_INCLUDE_DIR})
target_compile_options(brinco_service PRIVATE -O1) # Nothing here is hot, and it compiles much faster.
