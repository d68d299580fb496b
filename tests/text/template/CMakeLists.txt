add_executable(template_driver driver.cpp)
target_compile_options(template_driver PRIVATE -O1)
target_link_libraries(template_driver PRIVATE brinco_template)
