# The target sparq_libraries: runs Cargo, then puts both libraries in sparq_LIBRARY_DIR.

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "sparq's CMake package supports Linux, not ${CMAKE_SYSTEM_NAME}")
endif()

find_program(SPARQ_CARGO cargo REQUIRED NO_CMAKE_FIND_ROOT_PATH DOC "Cargo, of Rust 1.94 or later")
set(SPARQ_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")

set(rust_target "")
if(CMAKE_CROSSCOMPILING)
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu" rust_target)
  string(REGEX REPLACE "^arm64" "aarch64" rust_target "${rust_target}")
  string(REGEX REPLACE "^amd64" "x86_64" rust_target "${rust_target}")
endif()
set(SPARQ_RUST_TARGET "${rust_target}" CACHE STRING "The Rust target triple; empty for the host")

set(cross_flags "")
if(SPARQ_RUST_TARGET)
  set(cross_flags --target ${SPARQ_RUST_TARGET} -- "-Clinker=${CMAKE_C_COMPILER}")
  if(CMAKE_SYSROOT)
    list(APPEND cross_flags "-Clink-arg=--sysroot=${CMAKE_SYSROOT}")
  endif()
  if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
    list(APPEND cross_flags "-Clink-arg=${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
  endif()
endif()

# Cargo knows what is out of date, so it always runs.
cmake_path(APPEND SPARQ_CARGO_TARGET_DIR ${SPARQ_RUST_TARGET} release OUTPUT_VARIABLE built)
add_custom_target(sparq_cargo
  COMMAND "${SPARQ_CARGO}" rustc --lib --release --locked --crate-type cdylib,staticlib
          --target-dir "${SPARQ_CARGO_TARGET_DIR}" ${cross_flags}
  BYPRODUCTS "${built}/libsparq.so" "${built}/libsparq.a"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# Rust's archive exposes its runtime, which would clash with that of any other Rust static library. So it is linked into
# one object, with only what the exports reach, and all but those is made local. Section groups go too, or the final
# link would keep one runtime's copy of a group for both. So do the dropped code's undefined symbols, of which the linker
# makes the weak ones strong. Rust's own names stay, for profilers.
set(headers "${PROJECT_SOURCE_DIR}/include/sparq.h" "${PROJECT_SOURCE_DIR}/include/sparq/libxsmm/libxsmm_spmdm.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(exports)
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(REGEX MATCHALL "(sparq|libxsmm_spmdm)_[A-Za-z0-9_]+\\(" names "${text}")
  list(APPEND exports ${names})
endforeach()
list(TRANSFORM exports REPLACE "(.*)\\(" "--undefined=\\1")
file(MAKE_DIRECTORY "${sparq_LIBRARY_DIR}")
set(libraries ${sparq_SONAME} libsparq.so libsparq.a)
list(TRANSFORM libraries PREPEND "${sparq_LIBRARY_DIR}/")
add_custom_command(OUTPUT ${libraries}
  COMMAND "${CMAKE_COMMAND}" -E copy "${built}/libsparq.so" ${sparq_SONAME}
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ${sparq_SONAME} libsparq.so
  COMMAND "${CMAKE_LINKER}" -r --gc-sections ${exports} "${built}/libsparq.a" -o sparq.o
  COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=sparq_* --keep-global-symbol=libxsmm_spmdm_*
          --strip-unneeded --keep-symbol=_ZN* --keep-symbol=_R* -R .llvmbc -R .llvmcmd -R .group sparq.o
  COMMAND "${CMAKE_AR}" rcs libsparq.a sparq.o
  DEPENDS sparq_cargo "${built}/libsparq.so" "${built}/libsparq.a"
  WORKING_DIRECTORY "${sparq_LIBRARY_DIR}"
  VERBATIM)
add_custom_target(sparq_libraries ALL DEPENDS ${libraries})
