cmake_minimum_required(VERSION 3.23)
project(onnxruntime_ep_sparq DESCRIPTION "sparq as an execution provider of ONNX Runtime" LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(header onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session NO_CMAKE_FIND_ROOT_PATH)
find_path(ONNXRUNTIME_INCLUDE_DIR ${header})
if(NOT ONNXRUNTIME_INCLUDE_DIR AND SKBUILD)
  set(fetched "${PROJECT_BINARY_DIR}/onnxruntime")
  message(STATUS "Fetching ONNX Runtime's headers from conda-forge")
  execute_process(COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/fetch_headers.py" "${fetched}")
  find_path(ONNXRUNTIME_INCLUDE_DIR ${header} PATHS "${fetched}/include")
endif()
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(FATAL_ERROR "ONNX Runtime's headers were not found. Set CMAKE_PREFIX_PATH to an unpacked release archive of "
    "1.24 or later, or to an environment with conda-forge's onnxruntime-cpp.")
endif()

add_subdirectory(../.. sparq EXCLUDE_FROM_ALL)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
add_library(onnxruntime_ep_sparq MODULE ${sources})
target_compile_features(onnxruntime_ep_sparq PRIVATE cxx_std_17)
target_include_directories(onnxruntime_ep_sparq SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(onnxruntime_ep_sparq PRIVATE sparq::static)
# The runtime's header takes longer to compile than all the rest, so it is compiled once.
set_target_properties(onnxruntime_ep_sparq PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# The host may have another sparq, so only the provider is exported.
if(APPLE)
  set_target_properties(onnxruntime_ep_sparq PROPERTIES SUFFIX .dylib)
  target_link_options(onnxruntime_ep_sparq PRIVATE
    LINKER:-exported_symbol,_CreateEpFactories,-exported_symbol,_ReleaseEpFactory,-dead_strip)
elseif(WIN32)
  set_target_properties(onnxruntime_ep_sparq PROPERTIES PREFIX "")
  target_compile_definitions(onnxruntime_ep_sparq PRIVATE NOMINMAX _USE_MATH_DEFINES)
  if(MINGW)
    # The wheel brings none of MinGW's DLLs.
    target_link_options(onnxruntime_ep_sparq PRIVATE -static LINKER:--gc-sections)
  endif()
else()
  # `nodelete`: the runtime's threads run sparq's code as they end, which may be after it has unloaded the provider.
  target_link_options(onnxruntime_ep_sparq PRIVATE LINKER:--exclude-libs,ALL,-z,nodelete)
endif()

if(SKBUILD)
  install(TARGETS onnxruntime_ep_sparq DESTINATION onnxruntime_ep_sparq)
  install(FILES ../../LICENSE-APACHE ../../LICENSE-MIT DESTINATION "${SKBUILD_METADATA_DIR}/licenses")
else()
  include(GNUInstallDirs)
  install(TARGETS onnxruntime_ep_sparq DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
