find_package(CLI11 2.1 REQUIRED)
find_package(fmt 8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

# Input and output, which need no engine and so are tested without one.
brinco_library(cli_io
  SOURCES console.cpp json_output.cpp prompts.cpp text_input.cpp
  PUBLIC brinco_json fmt::fmt
  PRIVATE ${UTF8PROC_LIBRARY})
target_include_directories(brinco_cli_io SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})

if(TARGET brinco_api)
  add_executable(brinco chat.cpp generate.cpp interrupts.cpp main.cpp model_commands.cpp reply_printer.cpp run.cpp)
  target_link_libraries(brinco PRIVATE brinco_api brinco_formats brinco_cli_io CLI11::CLI11)
  target_compile_definitions(brinco PRIVATE BRINCO_VERSION="${PROJECT_VERSION}")
  set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1) # The parser compiles much faster.
endif()
