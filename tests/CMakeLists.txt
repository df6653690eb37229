find_package(GTest REQUIRED CONFIG)

opscope_units(support_sources support/*.cc)
add_library(opscope_test_support STATIC ${support_sources})
opscope_configure(opscope_test_support)
target_include_directories(opscope_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opscope_test_support PUBLIC opscope_gpu_planning)
target_compile_definitions(opscope_test_support PRIVATE
  OPSCOPE_CASES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cases")

add_executable(opscope-export-cases export_cases.cc)
opscope_configure(opscope-export-cases)
target_link_libraries(opscope-export-cases PRIVATE opscope_test_support)

add_executable(opscope-run-cases run_cases.cc)
opscope_configure(opscope-run-cases)
target_link_libraries(opscope-run-cases PRIVATE opscope_test_support)

# Stand-ins for libraries that TVM compiles, one for each way of reaching the host.
foreach(kind llvm c system)
  add_library(tvm_test_${kind} MODULE tvm/library.cc)
  opscope_configure(tvm_test_${kind})
  # Like TVM's code, they share the host's layouts but not its C++ types.
  target_compile_options(tvm_test_${kind} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endforeach()
target_compile_definitions(tvm_test_c PRIVATE PLAIN_NAMES)
target_compile_definitions(tvm_test_system PRIVATE PLAIN_NAMES SYSTEM_LIB)

opscope_units(test_sources *_test.cc)
add_executable(opscope-tests ${test_sources})
opscope_configure(opscope-tests)
target_compile_options(opscope-tests PRIVATE -O0)  # Optimising assertions only costs build time.
target_link_libraries(opscope-tests PRIVATE
  opscope_test_support GTest::gmock GTest::gtest_main)

target_compile_definitions(opscope-tests PRIVATE
  OPSCOPE_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md"
  OPSCOPE_HAS_ONEDNN=$<IF:$<BOOL:${OPSCOPE_HAS_ONEDNN}>,true,false>)
add_dependencies(opscope-tests tvm_test_llvm)

include(GoogleTest)
gtest_discover_tests(opscope-tests DISCOVERY_MODE PRE_TEST)

# Every build compiles the fuzz targets, so that they keep up with the code.
opscope_units(fuzz_sources fuzz/*.cc)
add_library(opscope_fuzz_targets OBJECT ${fuzz_sources})
opscope_configure(opscope_fuzz_targets)
target_link_libraries(opscope_fuzz_targets PUBLIC opscope opscope_internal)
if(OPSCOPE_BUILD_FUZZER)
  add_executable(opscope-fuzz)
  opscope_configure(opscope-fuzz)
  target_link_libraries(opscope-fuzz PRIVATE opscope_fuzz_targets)
  target_link_options(opscope-fuzz PRIVATE -fsanitize=fuzzer)
endif()

add_executable(opscope-released-v1 released/v1/api.cc)
opscope_configure(opscope-released-v1)
target_compile_options(opscope-released-v1 PRIVATE -O0)
target_link_libraries(opscope-released-v1 PRIVATE opscope::opscope)
