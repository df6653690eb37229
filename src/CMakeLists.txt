opscope_units(parsers formats/*.cc formats/dumps/*.cc formats/json/*.cc formats/numpy/*.cc
  formats/onnx/*.cc formats/tflite/*.cc formats/tvm/*.cc)
opscope_units(sources
  runtime/*.cc graph/*.cc graph/ops/*.cc graph/ops/tflite/*.cc
  kernels/*.cc kernels/reference/*.cc kernels/tvm/*.cc kernels/cpu/*.cc kernels/cpu/integers/*.cc
  kernels/cpu/products/*.cc kernels/cpu/rows/*.cc kernels/cpu/windows/*.cc
  planner/*.cc planner/fusions/*.cc executor/*.cc executor/state/*.cc reports/*.cc
  debug/*.cc debug/calls/*.cc debug/capture/*.cc debug/numerics/*.cc debug/profiling/*.cc debug/tvm/*.cc
  debug/mixing/*.cc debug/samples/*.cc vectors/*.cc runtimes/*.cc runtimes/steps/*.cc remote/*.cc mix/*.cc)
# Each of these includes itself, once for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS kernels/cpu/simd/*.cc)
# On x86, GCC interleaves independent chains of instructions only if asked.
set_source_files_properties(kernels/cpu/simd/rows.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)

add_library(opscope SHARED ${simd_sources} ${parsers} ${sources})
add_library(opscope::opscope ALIAS opscope)
opscope_configure(opscope)
if(NOT SKBUILD)  # A wheel cannot hold links.
  set_target_properties(opscope PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
target_include_directories(opscope PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(opscope SYSTEM PRIVATE
  ${OPSCOPE_DLPACK_INCLUDE} ${OPSCOPE_PROTOZERO_INCLUDE} ${OPSCOPE_FLATBUFFERS_INCLUDE})
target_compile_definitions(opscope PRIVATE OPSCOPE_VERSION="${PROJECT_VERSION}")

if(OPSCOPE_BUILD_FUZZER)  # The values that parsers compare guide it; in kernels they only cost.
  set_source_files_properties(${parsers} PROPERTIES COMPILE_OPTIONS -fsanitize-coverage=trace-cmp)
endif()

# Files that the library holds, as pairs of string literals: name and content.
function(opscope_embed output pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(literals "")
  foreach(path ${files})
    file(READ ${path} content)
    cmake_path(GET path FILENAME name)
    string(APPEND literals "{\"${name}\", R\"file(${content})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${output} CONTENT "@literals@" @ONLY)
endfunction()
opscope_embed(page_files.inc reports/page/*)
opscope_embed(adapter_files.inc ${PROJECT_SOURCE_DIR}/python/opscope_adapters/*.py)
target_include_directories(opscope PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# What code that includes the headers under src/ needs: the library, the command and the tests.
add_library(opscope_internal INTERFACE)
target_include_directories(opscope_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opscope_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json)

target_link_libraries(opscope PRIVATE $<BUILD_INTERFACE:opscope_internal>
  spdlog::spdlog OpenMP::OpenMP_CXX PkgConfig::OPSCOPE_ZIP PkgConfig::OPSCOPE_HWY
  PkgConfig::OPSCOPE_XXHASH ZLIB::ZLIB ${CMAKE_DL_LIBS})

if(OPSCOPE_HAS_ONEDNN)
  opscope_units(onednn_sources kernels/cpu/onednn/*.cc)
  target_sources(opscope PRIVATE ${onednn_sources})
  target_include_directories(opscope SYSTEM PRIVATE ${OPSCOPE_DNNL_INCLUDE})
  target_link_libraries(opscope PRIVATE ${OPSCOPE_DNNL_LIBRARY})
  target_compile_definitions(opscope PRIVATE OPSCOPE_HAS_ONEDNN)
endif()

# A module, loaded with the first of TVM's libraries or archives.
add_library(opscope_tvm MODULE kernels/tvm/module/module.cc)
opscope_configure(opscope_tvm)
target_include_directories(opscope_tvm PRIVATE .)
target_include_directories(opscope_tvm SYSTEM PRIVATE ${OPSCOPE_DLPACK_INCLUDE})
set(OPSCOPE_TAR_LIBRARIES PkgConfig::OPSCOPE_ARCHIVE CACHE STRING "libarchive, and what that needs")
target_link_libraries(opscope_tvm PRIVATE ${OPSCOPE_TAR_LIBRARIES})
add_dependencies(opscope opscope_tvm)

add_subdirectory(kernels/cuda)
if(OPSCOPE_HAS_GRPC)
  add_subdirectory(remote/grpc)
endif()
