# brinco_fuzzer(NAME LIBRARY...) defines NAME_fuzz from NAME_fuzz.cpp. Outside the fuzz preset nothing builds it, but it
# stays in compile_commands.json for the linter. seeds.py needs an entry of the same name.
function(brinco_fuzzer name)
  if(BRINCO_FUZZ)
    add_executable(${name}_fuzz ${name}_fuzz.cpp)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzz OBJECT EXCLUDE_FROM_ALL ${name}_fuzz.cpp)
  endif()
  target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_fuzz PRIVATE ${ARGN})
endfunction()

brinco_fuzzer(gguf brinco_gguf brinco_model brinco_tokenizer)
brinco_fuzzer(safetensors brinco_formats)
brinco_fuzzer(schema brinco_json brinco_schema)
brinco_fuzzer(template brinco_template)
brinco_fuzzer(tokenizer brinco_tokenizer)
