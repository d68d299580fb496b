brinco_test(formats SOURCES formats_test.cpp LINK brinco_formats)

brinco_test(checkpoint SOURCES cgroup_test.cpp checkpoint_test.cpp LINK brinco_api)

add_executable(hub_driver hub_driver.cpp)
target_link_libraries(hub_driver PRIVATE brinco_formats)

add_executable(gguf_driver gguf_driver.cpp)
target_link_libraries(gguf_driver PRIVATE brinco_cpu brinco_gguf)

brinco_cold(hub_driver gguf_driver)
