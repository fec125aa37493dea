# An outside project, on all of llama.cpp (LLAMA_SOURCE) or on ggml alone (GGML_SOURCE). It takes sparq from a checkout
# (SPARQ_SOURCE) or else from an installed package. .ci/steps/61-ggml.sh builds it in several ways.
cmake_minimum_required(VERSION 3.23)
project(ggml_tests LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
find_package(Threads REQUIRED)

if(SPARQ_SOURCE)
  add_subdirectory("${SPARQ_SOURCE}" sparq EXCLUDE_FROM_ALL)
else()
  find_package(sparq REQUIRED COMPONENTS ggml)
endif()
if(LLAMA_SOURCE)
  add_subdirectory("${LLAMA_SOURCE}" llama)
else()
  add_subdirectory("${GGML_SOURCE}" ggml)
endif()

function(add_test_program name source)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE Threads::Threads ${ARGN})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror -Wno-deprecated-declarations)
endfunction()

add_test_program(engine engine.cc ggml)
add_test_program(linked_engine engine.cc sparq::ggml)
target_compile_definitions(linked_engine PRIVATE LINKED)

if(LLAMA_SOURCE)
  include_directories(SYSTEM "${LLAMA_SOURCE}/ggml/src")
  add_test_program(scenario scenario.cc llama)
  add_test_program(runner ../compare/runner.cc llama)
  add_test_program(order order.cc ggml)
  add_executable(test-backend-ops "${LLAMA_SOURCE}/tests/test-backend-ops.cpp")
  target_link_libraries(test-backend-ops PRIVATE ggml Threads::Threads)
  add_library(backend_ops_shim MODULE backend_ops_shim.cc)
  target_link_libraries(backend_ops_shim PRIVATE ggml)
  # ggml closes a library whose backend it already has.
  target_link_options(backend_ops_shim PRIVATE LINKER:-z,nodelete)
endif()
