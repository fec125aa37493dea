# The sparq:: targets, for the build tree and for an installed package alike.
# Reads SPARQ_STATIC, and the directories and names that sparqConfig.cmake.in sets.

# Further arguments are more include roots, relative to include/sparq/NAME.
function(_sparq_add_drop_in name)
  set(root "${sparq_INCLUDE_DIR}/sparq/${name}")
  list(TRANSFORM ARGN PREPEND "${root}/" OUTPUT_VARIABLE inner_roots)
  add_library(sparq::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(sparq::${name} INTERFACE "${root}" ${inner_roots})
  # System directories are searched last, and these must come before the original's.
  set_target_properties(sparq::${name} PROPERTIES IMPORTED_NO_SYSTEM ON)
  if(SPARQ_STATIC)
    target_link_libraries(sparq::${name} INTERFACE sparq::static)
  else()
    target_link_libraries(sparq::${name} INTERFACE sparq::sparq)
  endif()
endfunction()

add_library(sparq::sparq SHARED IMPORTED GLOBAL)
set_target_properties(sparq::sparq PROPERTIES
  IMPORTED_LOCATION "${sparq_SHARED_DIR}/${sparq_SHARED_NAME}"
  INTERFACE_INCLUDE_DIRECTORIES "${sparq_INCLUDE_DIR}")
if(WIN32)
  set_target_properties(sparq::sparq PROPERTIES IMPORTED_IMPLIB "${sparq_LIBRARY_DIR}/${sparq_LINK_NAME}")
elseif(APPLE)
  set_target_properties(sparq::sparq PROPERTIES IMPORTED_SONAME @rpath/${sparq_SHARED_NAME})
else()
  set_target_properties(sparq::sparq PROPERTIES IMPORTED_SONAME ${sparq_SHARED_NAME})
endif()

add_library(sparq::static STATIC IMPORTED GLOBAL)
set_target_properties(sparq::static PROPERTIES
  IMPORTED_LOCATION "${sparq_LIBRARY_DIR}/${sparq_STATIC_NAME}"
  INTERFACE_LINK_LIBRARIES "${sparq_SYSTEM_LIBRARIES}"
  INTERFACE_INCLUDE_DIRECTORIES "${sparq_INCLUDE_DIR}")

_sparq_add_drop_in(libxsmm)
_sparq_add_drop_in(gemmlowp .. meta)
_sparq_add_drop_in(fbgemm)
_sparq_add_drop_in(mace)
_sparq_add_drop_in(executorch)
target_compile_features(sparq::executorch INTERFACE cxx_std_17)

include("${CMAKE_CURRENT_LIST_DIR}/sparqGgml.cmake")
