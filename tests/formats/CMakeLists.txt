brinco_test(formats SOURCES formats_test.cpp LINK brinco_formats)

add_executable(hub_driver hub_driver.cpp)
target_link_libraries(hub_driver PRIVATE brinco_formats)
