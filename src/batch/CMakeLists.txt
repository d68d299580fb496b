brinco_library(batch SOURCES token_tree.cpp PUBLIC brinco_base)
