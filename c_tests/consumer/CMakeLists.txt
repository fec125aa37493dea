# An outside project. It takes sparq from SOURCE_TREE or GIT_URL if one is set, and else from an installed package.
cmake_minimum_required(VERSION 3.23)
project(consumer C)

if(SOURCE_TREE)
  add_subdirectory("${SOURCE_TREE}" sparq)
elseif(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(sparq GIT_REPOSITORY "${GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(sparq)
else()
  find_package(sparq 0.1 CONFIG REQUIRED COMPONENTS sparq static libxsmm gemmlowp fbgemm mace executorch ${WANTED})
endif()

add_executable(drop_in ../../examples/pruned.c)
target_link_libraries(drop_in PRIVATE sparq::libxsmm)

add_executable(shared version.c)
target_link_libraries(shared PRIVATE sparq::sparq)

add_executable(static version.c)
target_link_libraries(static PRIVATE sparq::static)

if(WIN32)
  add_custom_command(TARGET shared POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_RUNTIME_DLLS:shared> $<TARGET_FILE_DIR:shared> COMMAND_EXPAND_LISTS)

  # It loads the DLL by itself.
  add_executable(windows_host windows_host.c)
  target_include_directories(windows_host PRIVATE $<TARGET_PROPERTY:sparq::sparq,INTERFACE_INCLUDE_DIRECTORIES>)
endif()

# Enabled only now, to show that importing sparq needs no C++ compiler.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 11)
add_compile_options($<$<CXX_COMPILER_ID:MSVC>:/Zc:__cplusplus>)

add_executable(together together.cc)
target_link_libraries(together PRIVATE sparq::gemmlowp sparq::fbgemm sparq::executorch)

# The lines of docs/mace.md, in a target that already has MACE's root on its include path.
add_executable(mace ../originals/mace/matmul.cc)
target_include_directories(mace PRIVATE ../originals/mace/tree)
target_link_libraries(mace PRIVATE sparq::mace)
target_include_directories(mace BEFORE PRIVATE $<TARGET_PROPERTY:sparq::mace,INTERFACE_INCLUDE_DIRECTORIES>)
