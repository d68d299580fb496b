brinco_library(sample SOURCES logprobs.cpp sampler.cpp PUBLIC brinco_base)
