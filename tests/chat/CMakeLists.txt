brinco_test(chat
  SOURCES call_constraint_test.cpp chat_model_test.cpp history_test.cpp reply_parser_test.cpp
  LINK brinco_chat brinco_schema brinco_template)

# Driven by tests/python/test_call_forms.py, which has the oracles.
add_executable(call_driver driver.cpp)
target_include_directories(call_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(call_driver PRIVATE brinco_chat brinco_schema)
brinco_cold(call_driver)
