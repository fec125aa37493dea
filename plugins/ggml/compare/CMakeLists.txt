# llama.cpp as its own defaults build it, a program on it, and the plug-in. side_by_side.py runs this.
cmake_minimum_required(VERSION 3.23)
project(compare LANGUAGES C CXX)

set(BUILD_SHARED_LIBS ON)
add_subdirectory("${LLAMA_SOURCE}" llama EXCLUDE_FROM_ALL)
add_executable(runner runner.cc)
target_link_libraries(runner PRIVATE llama)
target_compile_features(runner PRIVATE cxx_std_17)
# llama_decode is deprecated, but older versions have nothing else.
target_compile_options(runner PRIVATE -Wno-deprecated-declarations)

set(SPARQ_GGML_SOURCE "${LLAMA_SOURCE}/ggml")
add_subdirectory(.. plugin)
