find_package(nlohmann_json 3.10 REQUIRED)

brinco_library(json SOURCES json.cpp PUBLIC brinco_base nlohmann_json::nlohmann_json)
brinco_library(formats SOURCES config.cpp hub.cpp safetensors.cpp PUBLIC brinco_base PRIVATE brinco_json)
