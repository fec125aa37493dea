# One test for each client and ISA level. README.md has the conventions.

if(MSVC)
  message(FATAL_ERROR "SPARQ_BUILD_TESTS needs GCC or Clang with pthreads. With MSVC, build c_tests/consumer.")
endif()

# These fork, or replace parts of libc.
set(linux_only sparq.allocation sparq.first_calls sparq.hosts sparq.operators sparq.scale sparq.tiles sparq.workers)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O2> -Wall -Wextra -Werror -pedantic -ffp-contract=off)
include_directories(support)
if(WIN32)
  # Each client lies beside sparq.dll, and needs no other. The expression keeps a configuration's name out of the path.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "$<1:${sparq_SHARED_DIR}>")
  add_link_options(-static)
endif()

add_library(sparq_expect_isa OBJECT support/expect_isa.c $<$<PLATFORM_ID:Windows>:support/on_windows.c>)
target_include_directories(sparq_expect_isa PRIVATE "${sparq_INCLUDE_DIR}")

file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*.c */*.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH surface)
  cmake_path(GET source STEM name)
  set(client ${surface}.${name})
  if(NOT TARGET sparq::${surface} OR (client IN_LIST linux_only AND NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"))
    continue()
  endif()
  add_executable(${client} ${source})
  target_link_libraries(${client} PRIVATE sparq_expect_isa sparq::${surface} pthread ${CMAKE_DL_LIBS} m)
  foreach(level portable avx2 avxvnni avx512 avx512vnni amx neon dotprod i8mm)
    add_test(NAME ${client}.${level} COMMAND ${client} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/vectors")
    set_tests_properties(${client}.${level} PROPERTIES ENVIRONMENT SPARQ_ISA=${level} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
