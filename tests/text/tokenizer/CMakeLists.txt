# Driven by tests/python/test_tokenizer.py, which has the oracles.
add_executable(tokenizer_driver driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE brinco_tokenizer)
brinco_cold(tokenizer_driver)
