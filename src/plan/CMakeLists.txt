find_package(fmt 8 REQUIRED)

brinco_library(report
  SOURCES report.cpp report_charts.cpp report_plot.cpp report_text.cpp
  PRIVATE brinco_tokenizer fmt::fmt)
target_compile_options(brinco_report PRIVATE -O1) # Nothing here is hot.
