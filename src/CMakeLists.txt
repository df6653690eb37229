file(GLOB sources CONFIGURE_DEPENDS
  runtime/*.cc graph/*.cc graph/ops/*.cc formats/*.cc
  kernels/*.cc kernels/reference/*.cc kernels/cpu/*.cc kernels/cpu/simd/*.cc
  executor/*.cc executor/fusions/*.cc debug/*.cc)

add_library(opscope SHARED ${sources})
add_library(opscope::opscope ALIAS opscope)
opscope_configure(opscope)
set_target_properties(opscope PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(opscope PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(opscope SYSTEM PRIVATE
  ${OPSCOPE_DLPACK_INCLUDE} ${OPSCOPE_PROTOZERO_INCLUDE})
set_source_files_properties(runtime/log.cc PROPERTIES
  COMPILE_DEFINITIONS OPSCOPE_VERSION="${PROJECT_VERSION}")

# What code that includes the headers under src/ needs: the library, the command and the tests.
add_library(opscope_internal INTERFACE)
target_include_directories(opscope_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opscope_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json)

target_link_libraries(opscope PRIVATE $<BUILD_INTERFACE:opscope_internal>
  spdlog::spdlog OpenMP::OpenMP_CXX PkgConfig::OPSCOPE_ZIP PkgConfig::OPSCOPE_HWY ${CMAKE_DL_LIBS})

if(OPSCOPE_HAS_ONEDNN)
  file(GLOB onednn_sources CONFIGURE_DEPENDS kernels/cpu/onednn/*.cc)
  target_sources(opscope PRIVATE ${onednn_sources})
  target_include_directories(opscope SYSTEM PRIVATE ${OPSCOPE_DNNL_INCLUDE})
  target_link_libraries(opscope PRIVATE ${OPSCOPE_DNNL_LIBRARY})
  set_source_files_properties(kernels/cpu/cpu_kernels.cc PROPERTIES
    COMPILE_DEFINITIONS OPSCOPE_HAS_ONEDNN)
endif()

add_subdirectory(kernels/cuda)
