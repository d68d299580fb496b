find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

brinco_library(tokenizer
  SOURCES added_tokens.cpp bpe.cpp charsmap.cpp end_tokens.cpp gguf_schemes.cpp json_field.cpp oniguruma.cpp
          pattern.cpp read_folder.cpp read_gguf.cpp read_model_file.cpp read_tokenizer_json.cpp sentencepiece.cpp
          steps.cpp tokenizer.cpp unicode.cpp unigram.cpp
  PUBLIC brinco_base brinco_gguf
  PRIVATE brinco_json ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
target_include_directories(brinco_tokenizer SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
