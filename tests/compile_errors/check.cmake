# SOURCE must fail to compile, and the first error must hold the text that follows "// expect: " on its first line.
cmake_minimum_required(VERSION 3.21)

file(READ "${SOURCE}" program)
if(NOT program MATCHES "^// expect: ([^\n]+)")
  message(FATAL_ERROR "${SOURCE} must start with '// expect: TEXT'")
endif()
set(expected "${CMAKE_MATCH_1}")

list(REMOVE_ITEM INCLUDES /usr/include)
list(TRANSFORM INCLUDES PREPEND -I)
set(ENV{LC_ALL} C)
execute_process(COMMAND "${COMPILER}" -std=c++20 -fsyntax-only ${INCLUDES} "${SOURCE}" ERROR_VARIABLE said)

string(REGEX MATCH " error: [^\n]*" first_error "${said}")
string(FIND "${first_error}" "${expected}" position)
if(position EQUAL -1)
  message("${said}")
  message(FATAL_ERROR "The first error should say: ${expected}")
endif()
