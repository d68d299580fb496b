find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

brinco_library(template
  SOURCES budget.cpp chat_template.cpp expression_parser.cpp filters.cpp globals.cpp interpreter.cpp lexer.cpp loop.cpp
          methods.cpp operators.cpp parser.cpp predicates.cpp print.cpp scopes.cpp strings.cpp value.cpp
  PUBLIC brinco_json
  PRIVATE ${UTF8PROC_LIBRARY})
target_include_directories(brinco_template SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
