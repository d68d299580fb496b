set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

# The rows of page.cpp's table. They are written when configuring, so that linters need no build.
file(GLOB assets CONFIGURE_DEPENDS *.html *.css *.js *.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
set(rows "")
foreach(asset IN LISTS assets)
  cmake_path(GET asset FILENAME name)
  cmake_path(GET asset EXTENSION LAST_ONLY extension)
  file(READ "${asset}" body)
  string(APPEND rows "{\"/${name}\", {\"${type${extension}}\", R\"brinco(${body})brinco\"}},\n")
endforeach()
file(CONFIGURE OUTPUT assets.inc CONTENT "@rows@" @ONLY)

brinco_library(page SOURCES page.cpp)
target_include_directories(brinco_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
