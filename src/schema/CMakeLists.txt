find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

brinco_library(schema
  SOURCES automaton.cpp compiler.cpp conjunctions.cpp duplicate_filter.cpp exclusion.cpp feasibility.cpp grammar.cpp
          gemma_notation.cpp json_constraint.cpp layout.cpp marker_trie.cpp matcher.cpp matcher_notation.cpp
          matcher_text.cpp negation.cpp notation.cpp number.cpp python_notation.cpp regex.cpp regex_parser.cpp rules.cpp
          states.cpp string_formats.cpp token_index.cpp unicode_properties.cpp xml_notation.cpp
  PUBLIC brinco_sample
  PRIVATE brinco_batch brinco_json ${PCRE2_LIBRARY})
target_include_directories(brinco_schema SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
