# Install rules and the binary archive. Every installed path is relative, so the prefix can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/sparq")
configure_package_config_file(cmake/sparqConfig.cmake.in sparqConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(sparqConfigVersion.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/sparq.pc.in sparq.pc @ONLY)

install(DIRECTORY include/ TYPE INCLUDE)
install(PROGRAMS "${sparq_LIBRARY_DIR}/${sparq_SONAME}" TYPE LIB)
install(FILES "${sparq_LIBRARY_DIR}/libsparq.so" "${sparq_LIBRARY_DIR}/libsparq.a" TYPE LIB)
install(FILES "${PROJECT_BINARY_DIR}/sparq.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES "${PROJECT_BINARY_DIR}/sparqConfig.cmake" "${PROJECT_BINARY_DIR}/sparqConfigVersion.cmake"
  cmake/sparqTargets.cmake DESTINATION "${package_dir}")
install(FILES LICENSE-APACHE LICENSE-MIT examples/pruned.c DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/sparq")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME "linux-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()
