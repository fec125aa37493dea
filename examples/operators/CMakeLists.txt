# An outside project: it needs an installed sparq in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.23)
project(sparq_operators CXX)

find_package(sparq CONFIG REQUIRED)
add_executable(operators operators.cc)
target_link_libraries(operators PRIVATE sparq::sparq)
