brinco_test(schema SOURCES schema_test.cpp LINK brinco_test_support brinco_cpu brinco_schema)

# Driven by tests/python/test_schema.py, which has the oracles.
add_executable(schema_driver driver.cpp)
target_include_directories(schema_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(schema_driver PRIVATE brinco_schema)
brinco_cold(schema_driver)
