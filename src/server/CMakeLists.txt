find_package(Boost 1.74 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

add_subdirectory(page)

# Only request_reader.cpp and server.cpp include Boost.
brinco_library(server
  SOURCES guard.cpp http.cpp listener.cpp request_reader.cpp server.cpp session.cpp
  PUBLIC brinco_service
  PRIVATE brinco_page Boost::headers OpenSSL::Crypto Threads::Threads)
brinco_cold(brinco_server)
if(BRINCO_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(brinco_server PRIVATE -Wno-tsan) # Asio has fences, which our one thread does not rely on.
endif()
