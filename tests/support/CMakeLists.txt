brinco_library(test_support SOURCES memory_tensor.cpp rig.cpp tiny_head.cpp tiny_model.cpp PUBLIC brinco_engine)
target_include_directories(brinco_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
brinco_cold(brinco_test_support)
