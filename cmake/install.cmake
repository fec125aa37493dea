# Install rules and the binary archive. Every installed path is relative, so the prefix can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(WIN32)
  set(shared_dir "${CMAKE_INSTALL_BINDIR}")
else()
  set(shared_dir "${CMAKE_INSTALL_LIBDIR}")
endif()
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/sparq")
configure_package_config_file(cmake/sparqConfig.cmake.in sparqConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR shared_dir)
write_basic_package_version_file(sparqConfigVersion.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN sparq_SYSTEM_LIBRARIES " -l" system_libraries)
configure_file(cmake/sparq.pc.in sparq.pc @ONLY)

install(DIRECTORY include/ TYPE INCLUDE)
install(PROGRAMS "${sparq_LIBRARY_DIR}/${sparq_SHARED_NAME}" DESTINATION "${shared_dir}")
install(FILES "${sparq_LIBRARY_DIR}/${sparq_LINK_NAME}" "${sparq_LIBRARY_DIR}/${sparq_STATIC_NAME}" TYPE LIB)
install(FILES "${PROJECT_BINARY_DIR}/sparq.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES "${PROJECT_BINARY_DIR}/sparqConfig.cmake" "${PROJECT_BINARY_DIR}/sparqConfigVersion.cmake"
  cmake/sparqTargets.cmake DESTINATION "${package_dir}")
install(FILES LICENSE-APACHE LICENSE-MIT examples/pruned.c DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/sparq")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(WIN32)
    set(CPACK_GENERATOR ZIP)
    string(REGEX REPLACE ".*-" "" abi "${SPARQ_RUST_TARGET}")
    set(CPACK_SYSTEM_NAME windows-${abi}-${cpu})
  elseif(APPLE)
    set(CPACK_SYSTEM_NAME macos-${cpu})
  else()
    set(CPACK_SYSTEM_NAME linux-${cpu})
  endif()
  include(CPack)
endif()
