# Planning for a GPU needs no CUDA, so the tests can run it on a simulated one.
opscope_units(planning_sources *.cc)
add_library(opscope_gpu_planning STATIC EXCLUDE_FROM_ALL ${planning_sources})
opscope_configure(opscope_gpu_planning)
target_link_libraries(opscope_gpu_planning PUBLIC opscope opscope_internal)

if(NOT OPSCOPE_HAS_CUDA)
  return()
endif()

# A module, loaded on first use, so that the library starts quickly and works without a driver.
opscope_units(nvidia_sources nvidia/*.cc nvidia/attention/*.cc)
add_library(opscope_cuda MODULE nvidia/launch.cu ${nvidia_sources})
opscope_configure(opscope_cuda)
target_include_directories(opscope_cuda SYSTEM PRIVATE ${OPSCOPE_CUDNN_INCLUDE} ${OPSCOPE_CUPTI_INCLUDE})
target_compile_definitions(opscope_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB
  OPSCOPE_HAS_CUDNN_FRONTEND=$<BOOL:${OPSCOPE_CUDNN_FRONTEND_INCLUDE}>)
if(OPSCOPE_CUDNN_FRONTEND_INCLUDE)
  target_include_directories(opscope_cuda SYSTEM PRIVATE ${OPSCOPE_CUDNN_FRONTEND_INCLUDE})
endif()
target_link_libraries(opscope_cuda PRIVATE
  opscope_gpu_planning CUDA::cudart_static CUDA::cublasLt ${OPSCOPE_CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(opscope_cuda PRIVATE LINKER:--no-undefined)
# --fmad=false is the device's -ffp-contract=off. The standard is a flag because CMake before 3.25.2
# does not know that nvcc has C++20.
target_compile_options(opscope_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--fmad=false;--threads=0;$<IF:$<BOOL:${SKBUILD}>,--compress-mode=size,-lineinfo>;$<$<BOOL:${OPSCOPE_WARNINGS_AS_ERRORS}>:-Werror=all-warnings>>")
set_target_properties(opscope_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
