# The target sparq_libraries: runs Cargo, then puts the libraries in sparq_LIBRARY_DIR.

find_program(SPARQ_CARGO cargo REQUIRED NO_CMAKE_FIND_ROOT_PATH DOC "Cargo, of Rust 1.94 or later")
set(SPARQ_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
set(SPARQ_RUST_TARGET "${rust_target}" CACHE STRING "The Rust target triple; empty for the host")

set(target_flags "")
if(SPARQ_RUST_TARGET MATCHES "-msvc$")
  # rustc finds Visual Studio's linker and libraries by itself.
  set(target_flags --target ${SPARQ_RUST_TARGET})
elseif(SPARQ_RUST_TARGET)
  set(target_flags --target ${SPARQ_RUST_TARGET} -- "-Clinker=${CMAKE_C_COMPILER}")
  if(CMAKE_SYSROOT)
    list(APPEND target_flags "-Clink-arg=--sysroot=${CMAKE_SYSROOT}")
  endif()
  if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
    list(APPEND target_flags "-Clink-arg=${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
  endif()
endif()

set(cargo "${SPARQ_CARGO}")
if(APPLE AND CMAKE_OSX_DEPLOYMENT_TARGET)
  list(PREPEND cargo "${CMAKE_COMMAND}" -E env "MACOSX_DEPLOYMENT_TARGET=${CMAKE_OSX_DEPLOYMENT_TARGET}")
endif()

# Cargo knows what is out of date, so it always runs.
cmake_path(APPEND SPARQ_CARGO_TARGET_DIR ${SPARQ_RUST_TARGET} release OUTPUT_VARIABLE built)
set(cargo_files ${cargo_shared} ${cargo_import} ${cargo_static})
list(TRANSFORM cargo_files PREPEND "${built}/")
add_custom_target(sparq_cargo
  COMMAND ${cargo} rustc --lib --release --locked --crate-type cdylib,staticlib
          --target-dir "${SPARQ_CARGO_TARGET_DIR}" ${target_flags}
  BYPRODUCTS ${cargo_files}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

if(WIN32)
  set(make_link COMMAND "${CMAKE_COMMAND}" -E copy "${built}/${cargo_import}" ${sparq_LINK_NAME})
else()
  set(make_link COMMAND "${CMAKE_COMMAND}" -E create_symlink ${sparq_SHARED_NAME} ${sparq_LINK_NAME})
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include("${CMAKE_CURRENT_LIST_DIR}/seal.cmake")
else()
  set(make_static COMMAND "${CMAKE_COMMAND}" -E copy "${built}/${cargo_static}" ${sparq_STATIC_NAME})
endif()

file(MAKE_DIRECTORY "${sparq_LIBRARY_DIR}")
set(libraries ${sparq_SHARED_NAME} ${sparq_LINK_NAME} ${sparq_STATIC_NAME})
list(TRANSFORM libraries PREPEND "${sparq_LIBRARY_DIR}/")
add_custom_command(OUTPUT ${libraries}
  COMMAND "${CMAKE_COMMAND}" -E copy "${built}/${cargo_shared}" ${sparq_SHARED_NAME}
  ${make_link}
  ${make_static}
  DEPENDS sparq_cargo ${cargo_files}
  WORKING_DIRECTORY "${sparq_LIBRARY_DIR}"
  VERBATIM)
add_custom_target(sparq_libraries ALL DEPENDS ${libraries})
