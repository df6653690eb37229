include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opscope)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(opscope_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

add_custom_target(opscope_installed DEPENDS opscope_command)  # All that is installed.
install(TARGETS opscope EXPORT opscope INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS opscope_command)
install(TARGETS opscope_tvm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(OPSCOPE_HAS_CUDA)
  add_dependencies(opscope_installed opscope_cuda)
  install(TARGETS opscope_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(OPSCOPE_HAS_GRPC)
  add_dependencies(opscope_installed opscope_remote)
  install(TARGETS opscope_remote LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/opscope TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

# The library is shared and its dependencies are private, so the exported target is the whole package.
install(EXPORT opscope NAMESPACE opscope:: FILE opscopeConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(opscopeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/opscopeConfigVersion.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The opscope authors")
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # The CUDA module's libraries are needed only by those who use it, and may belong to no package.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CUDAToolkit_LIBRARY_DIR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
