# An outside project: it needs an installed sparq in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.23)
project(sparq_models CXX)

find_package(sparq 0.1 CONFIG REQUIRED)

add_executable(engine engine.cc)
target_link_libraries(engine PRIVATE sparq::sparq)
target_compile_features(engine PRIVATE cxx_std_17)
# sparq picks its kernels at run time. The engine's own loops rely on the compiler to vectorise them for this host.
target_compile_options(engine PRIVATE -O3 -march=native -fno-math-errno -fno-trapping-math -Wall -Wextra -Werror)
