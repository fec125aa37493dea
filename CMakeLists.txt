cmake_minimum_required(VERSION 3.23)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)
file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(sparq VERSION ${version} DESCRIPTION "Sparse and quantized CPU inference kernels" LANGUAGES C)

option(SPARQ_STATIC "Link the drop-in targets against the static library" OFF)
option(SPARQ_BUILD_TESTS "Build the C and C++ clients for ctest" OFF)
option(SPARQ_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})

set(sparq_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")
set(sparq_LIBRARY_DIR "${PROJECT_BINARY_DIR}/lib")
set(sparq_SHARED_DIR "${sparq_LIBRARY_DIR}")
set(sparq_GGML_DIR "${PROJECT_SOURCE_DIR}/plugins/ggml")

include(cmake/system.cmake)
include(cmake/cargo.cmake)
include(cmake/sparqTargets.cmake)
add_dependencies(sparq::sparq sparq_libraries)
add_dependencies(sparq::static sparq_libraries)

if(SPARQ_INSTALL)
  include(cmake/install.cmake)
endif()

if(SPARQ_BUILD_TESTS)
  enable_language(CXX)
  enable_testing()
  add_subdirectory(c_tests)
endif()
