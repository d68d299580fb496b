# Defines brinco::brinco. The shared library holds or links all that it needs, so there is nothing else to find.
include("${CMAKE_CURRENT_LIST_DIR}/brinco-targets.cmake")
