find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

brinco_library(schema
  SOURCES automaton.cpp compiler.cpp conjunctions.cpp duplicate_filter.cpp exclusion.cpp feasibility.cpp grammar.cpp
          json_constraint.cpp layout.cpp marker_trie.cpp matcher.cpp matcher_text.cpp negation.cpp number.cpp regex.cpp
          regex_parser.cpp rules.cpp states.cpp string_formats.cpp token_index.cpp unicode_properties.cpp
  PUBLIC brinco_sample
  PRIVATE brinco_batch brinco_json ${PCRE2_LIBRARY})
target_include_directories(brinco_schema SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
