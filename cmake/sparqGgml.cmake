# The target sparq::ggml, for the build tree and for an installed package alike. Reads sparq_GGML_DIR.
#
# ggml's private ABI moves, so the plug-in's sources are compiled as part of the engine, against the engine's own ggml.
# sparq::ggml_core is the part that libggml-sparq.so shares.

set(SPARQ_GGML_SOURCE "${SPARQ_GGML_SOURCE}" CACHE PATH "ggml's source, unless this build has the target ggml")

# Gives `target` the headers of SPARQ_GGML_SOURCE, and the version and the commit that a build of it reports.
function(_sparq_use_ggml_source target)
  set(source "${SPARQ_GGML_SOURCE}")
  if(EXISTS "${source}/ggml/src")
    string(APPEND source /ggml)
  endif()
  if(NOT EXISTS "${source}/src/ggml-cpu/traits.h")
    message(FATAL_ERROR "SPARQ_GGML_SOURCE is ${SPARQ_GGML_SOURCE}, which has no src/ggml-cpu/traits.h. "
      "It must be ggml's source, such as llama.cpp/ggml.")
  endif()

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}/CMakeLists.txt")
  file(STRINGS "${source}/CMakeLists.txt" version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version . version)
  if(NOT version)
    message(FATAL_ERROR "The ggml in ${source} states no version, so it is too old for sparq.")
  endif()

  # An archive that was unpacked inside another repository must not get that one's commit.
  execute_process(COMMAND git ls-files --error-unmatch CMakeLists.txt
    WORKING_DIRECTORY "${source}" RESULT_VARIABLE untracked OUTPUT_QUIET ERROR_QUIET)
  set(commit unknown)
  if(NOT untracked)
    execute_process(COMMAND git rev-parse --short HEAD
      WORKING_DIRECTORY "${source}" OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE)
    # A pull or a checkout rewrites the index, so the next build reads the commit again, as llama.cpp's own does.
    execute_process(COMMAND git rev-parse --git-path index
      WORKING_DIRECTORY "${source}" OUTPUT_VARIABLE index OUTPUT_STRIP_TRAILING_WHITESPACE)
    file(REAL_PATH "${source}" real_source)
    file(REAL_PATH "${index}" index BASE_DIRECTORY "${real_source}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${index}")
  endif()

  target_include_directories(${target} INTERFACE "${source}/include" "${source}/src")
  target_compile_definitions(${target} INTERFACE SPARQ_GGML_VERSION="${version}" SPARQ_GGML_COMMIT="${commit}")
endfunction()

set(_sparq_sources attention.cc buffer.cc extension.cc host.cc log.cc memory.cc products.cc threads.cc weight.cc)
list(TRANSFORM _sparq_sources PREPEND "${sparq_GGML_DIR}/src/")
add_library(sparq::ggml_core INTERFACE IMPORTED GLOBAL)
target_sources(sparq::ggml_core INTERFACE ${_sparq_sources})
target_compile_features(sparq::ggml_core INTERFACE cxx_std_17)
target_link_libraries(sparq::ggml_core INTERFACE sparq::static)

add_library(sparq::ggml INTERFACE IMPORTED GLOBAL)
target_sources(sparq::ggml INTERFACE "${sparq_GGML_DIR}/src/linked.cc")
target_include_directories(sparq::ggml INTERFACE "${sparq_GGML_DIR}/include")

# The generator expressions let the engine add ggml before or after sparq.
if(SPARQ_GGML_SOURCE)
  _sparq_use_ggml_source(sparq::ggml_core)
  target_link_libraries(sparq::ggml INTERFACE $<TARGET_NAME_IF_EXISTS:ggml> $<TARGET_NAME_IF_EXISTS:ggml::ggml>)
  # An installed ggml does not pass this definition on. If its backends are loaded at run time, it has no target for them.
  target_compile_definitions(sparq::ggml INTERFACE
    $<$<AND:$<TARGET_EXISTS:ggml::ggml-base>,$<NOT:$<TARGET_EXISTS:ggml::ggml-cpu>>>:GGML_BACKEND_DL>)
else()
  target_include_directories(sparq::ggml INTERFACE $<TARGET_PROPERTY:ggml-base,SOURCE_DIR>)
  target_link_libraries(sparq::ggml INTERFACE ggml)
endif()
target_link_libraries(sparq::ggml INTERFACE sparq::ggml_core)
