brinco_library(simulate SOURCES recorder.cpp simulation.cpp stand_in.cpp texts.cpp workloads.cpp PUBLIC brinco_engine)
