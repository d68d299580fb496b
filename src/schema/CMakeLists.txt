brinco_library(schema
  SOURCES automaton.cpp compiler.cpp exclusion.cpp json_constraint.cpp layout.cpp marker_trie.cpp matcher.cpp
          matcher_text.cpp number.cpp regex.cpp rules.cpp states.cpp string_formats.cpp token_index.cpp
  PUBLIC brinco_sample
  PRIVATE brinco_batch brinco_json)
