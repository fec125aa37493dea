# The sparq:: targets, for the build tree and for an installed package alike.
# Reads sparq_INCLUDE_DIR, sparq_LIBRARY_DIR, sparq_SONAME and SPARQ_STATIC.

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
  IMPORTED_LOCATION "${sparq_LIBRARY_DIR}/${sparq_SONAME}"
  IMPORTED_SONAME ${sparq_SONAME}
  INTERFACE_INCLUDE_DIRECTORIES "${sparq_INCLUDE_DIR}")

add_library(sparq::static STATIC IMPORTED GLOBAL)
set_target_properties(sparq::static PROPERTIES
  IMPORTED_LOCATION "${sparq_LIBRARY_DIR}/libsparq.a"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m"
  INTERFACE_INCLUDE_DIRECTORIES "${sparq_INCLUDE_DIR}")

_sparq_add_drop_in(libxsmm)
_sparq_add_drop_in(gemmlowp .. meta)
_sparq_add_drop_in(fbgemm)
_sparq_add_drop_in(mace)
_sparq_add_drop_in(executorch)
target_compile_features(sparq::executorch INTERFACE cxx_std_17)
