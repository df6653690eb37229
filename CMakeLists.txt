cmake_minimum_required(VERSION 3.22)
project(opscope VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs neural-network graphs, and shows which op is slow or wrong")

option(OPSCOPE_BUILD_TESTS "Build the tests and the benchmark programs" OFF)
option(OPSCOPE_WITH_ONEDNN "Use oneDNN if it is found" ON)
option(OPSCOPE_WITH_CUDA "Build the CUDA back end if CUDA 13 and cuDNN are found" ON)
option(OPSCOPE_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/CompileOptions.cmake)

add_subdirectory(src)
add_subdirectory(tools)
if(OPSCOPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  opscope_configure(debug_model)
  opscope_configure(custom_op)
endif()
include(cmake/Install.cmake)
