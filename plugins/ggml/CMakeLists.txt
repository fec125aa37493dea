cmake_minimum_required(VERSION 3.23)
project(ggml_sparq DESCRIPTION "sparq inside ggml's CPU backend" LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

# This also defines sparq::ggml, and reads SPARQ_GGML_SOURCE.
if(NOT TARGET sparq::ggml)
  add_subdirectory(../.. sparq EXCLUDE_FROM_ALL)
endif()

if(NOT SPARQ_GGML_SOURCE AND NOT PROJECT_IS_TOP_LEVEL)
  return()
elseif(NOT SPARQ_GGML_SOURCE)
  message(FATAL_ERROR "Set SPARQ_GGML_SOURCE to the ggml source that the program was built from, such as llama.cpp/ggml.")
elseif(WIN32)
  message(FATAL_ERROR "ggml's DLLs do not export what the plug-in needs. Link sparq::ggml to a static ggml instead.")
endif()

add_library(ggml-sparq MODULE src/module.cc)
target_link_libraries(ggml-sparq PRIVATE sparq::ggml_core)
set_target_properties(ggml-sparq PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# Without optimization, the unused functions of ggml's headers would leave symbols that no host need resolve.
target_compile_options(ggml-sparq PRIVATE -ffunction-sections)
# The host may have another sparq, so only the entry point is exported.
if(APPLE)
  target_link_options(ggml-sparq PRIVATE LINKER:-exported_symbol,_ggml_backend_init,-dead_strip)
else()
  # `nodelete`: the CPU backend keeps calling the plug-in after `ggml_backend_unload`.
  target_link_options(ggml-sparq PRIVATE LINKER:--exclude-libs,ALL,--gc-sections,-z,nodelete)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(GNUInstallDirs)
  install(TARGETS ggml-sparq DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
