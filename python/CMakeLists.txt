find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
unset(nanobind_DIR CACHE)  # pip builds in a new environment each time.
find_package(nanobind CONFIG REQUIRED)

opscope_units(sources bindings/*.cc)
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(opscope_python ${abi} NB_SUPPRESS_WARNINGS ${sources})
opscope_configure(opscope_python)
target_link_libraries(opscope_python PRIVATE opscope opscope_internal)
set(package ${CMAKE_CURRENT_BINARY_DIR}/opscope)
set_target_properties(opscope_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
add_custom_command(TARGET opscope_python POST_BUILD COMMAND
  ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/write_stub.py $<TARGET_FILE:opscope_python>)

if(SKBUILD)
  install(TARGETS opscope_python LIBRARY DESTINATION .)
  install(FILES ${package}/_core.pyi DESTINATION .)
else()
  # So that the package works from the build folder, with PYTHONPATH=build/release/python.
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS opscope/*.py*)
  foreach(path ${files} ${PROJECT_BINARY_DIR}/bin)
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/opscope_adapters ${package}_adapters SYMBOLIC)
endif()
