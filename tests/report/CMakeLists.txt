add_executable(sample_report sample_report.cpp)
target_compile_options(sample_report PRIVATE -O1)
target_link_libraries(sample_report PRIVATE brinco_report)
