brinco_library(sample SOURCES choice_constraint.cpp logprobs.cpp sampler.cpp PUBLIC brinco_base)
