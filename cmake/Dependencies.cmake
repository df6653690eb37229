# Everything comes from the system; `./dev deps` installs it on Debian and Ubuntu.
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(spdlog REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
# Through pkg-config, because the CMake packages of these two name files that Debian leaves out.
pkg_check_modules(OPSCOPE_ZIP REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(OPSCOPE_HWY REQUIRED IMPORTED_TARGET libhwy>=1.0)
find_path(OPSCOPE_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
find_path(OPSCOPE_PROTOZERO_INCLUDE protozero/pbf_reader.hpp REQUIRED)

# By hand, because oneDNN's CMake package insists on OpenCL's headers.
set(OPSCOPE_HAS_ONEDNN OFF)
if(OPSCOPE_WITH_ONEDNN)
  find_path(OPSCOPE_DNNL_INCLUDE oneapi/dnnl/dnnl.hpp)
  find_library(OPSCOPE_DNNL_LIBRARY dnnl)
  if(OPSCOPE_DNNL_INCLUDE AND OPSCOPE_DNNL_LIBRARY)
    set(OPSCOPE_HAS_ONEDNN ON)
  endif()
endif()
message(STATUS "opscope: oneDNN ${OPSCOPE_HAS_ONEDNN}")
