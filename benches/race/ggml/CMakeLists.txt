# Configured by ./build.
cmake_minimum_required(VERSION 3.18)
project(ggml-peer C CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
option(BUILD_SHARED_LIBS "" OFF)
option(GGML_LLAMAFILE "" ON)
option(GGML_OPENMP "" OFF)
add_subdirectory(${GGML_SOURCE} ggml EXCLUDE_FROM_ALL)

add_library(ggml-peer MODULE peer.cpp)
target_compile_features(ggml-peer PRIVATE cxx_std_20)
target_compile_options(ggml-peer PRIVATE -Wall -Wextra -Werror)
target_link_libraries(ggml-peer PRIVATE ggml-cpu ggml-base)
target_link_options(ggml-peer PRIVATE -Wl,-Bsymbolic -Wl,--no-undefined)
