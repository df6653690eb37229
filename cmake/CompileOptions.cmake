# The settings that every target of this project shares.
function(opscope_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON
    VISIBILITY_INLINES_HIDDEN ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(options
    -Wall -Wextra -Wshadow -Wnon-virtual-dtor
    # a*b+c rounds twice unless a kernel asks for a fused multiply-add.
    -ffp-contract=off
    -fno-semantic-interposition
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
    # GCC takes a source file inside a unit for a header.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
    # Clang warns about libstdc++ 12's own use of get_temporary_buffer.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
    $<$<BOOL:${OPSCOPE_WARNINGS_AS_ERRORS}>:-Werror>
    # A project that fetches opscope and names no build type still gets fast kernels.
    $<$<CONFIG:>:-O2>)
  if(OPSCOPE_WARNINGS_AS_ERRORS AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # These guess, and from that version on they guess wrong about some of our code.
    list(APPEND options -Wno-error=dangling-reference -Wno-error=dangling-pointer
      -Wno-error=maybe-uninitialized -Wno-error=array-bounds)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
endfunction()
