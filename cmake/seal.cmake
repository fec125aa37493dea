# Sets `make_static` to the commands that hide the Rust runtime in the static library. They need ELF and binutils.
#
# Rust's archive exposes its runtime, which would clash with that of any other Rust static library. So it is linked into
# one object, with only what the exports reach, and all but those is made local. Section groups go too, or the final
# link would keep one runtime's copy of a group for both. So do the dropped code's undefined symbols, of which the linker
# makes the weak ones strong. Rust's own names stay, for profilers.
set(headers "${PROJECT_SOURCE_DIR}/include/sparq.h" "${PROJECT_SOURCE_DIR}/include/sparq/libxsmm/libxsmm_spmdm.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(exports)
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(REGEX MATCHALL "(sparq|libxsmm_spmdm)_[A-Za-z0-9_]+\\(" names "${text}")
  list(APPEND exports ${names})
endforeach()
list(TRANSFORM exports REPLACE "(.*)\\(" "--undefined=\\1")
set(make_static
  COMMAND "${CMAKE_LINKER}" -r --gc-sections ${exports} "${built}/${cargo_static}" -o sparq.o
  COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=sparq_* --keep-global-symbol=libxsmm_spmdm_*
          --strip-unneeded --keep-symbol=_ZN* --keep-symbol=_R* -R .llvmbc -R .llvmcmd -R .group sparq.o
  COMMAND "${CMAKE_AR}" rcs ${sparq_STATIC_NAME} sparq.o)
