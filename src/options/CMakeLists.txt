brinco_library(options
  SOURCES fields.cpp json_values.cpp option.cpp option_fields.cpp schema_wrapper.cpp table.cpp template_fields.cpp
          text_values.cpp unsupported_fields.cpp
  PUBLIC brinco_base
  PRIVATE brinco_json)
brinco_cold(brinco_options)

if(BRINCO_TESTS)
  # Prints the table for scripts/generate_options.py and the tests.
  add_executable(option_table print_table.cpp)
  target_link_libraries(option_table PRIVATE brinco_options brinco_json)
  brinco_cold(option_table)
endif()
