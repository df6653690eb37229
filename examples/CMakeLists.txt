# A project of its own: copy this folder anywhere. It uses an installed opscope, or builds one if
# OPSCOPE_GIT_URL is set.
cmake_minimum_required(VERSION 3.22)
project(opscope_examples LANGUAGES CXX)

set(OPSCOPE_GIT_URL "" CACHE STRING "Fetch opscope from this repository")
set(OPSCOPE_GIT_TAG main CACHE STRING "The branch, tag or commit to fetch")
if(OPSCOPE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(opscope GIT_REPOSITORY ${OPSCOPE_GIT_URL} GIT_TAG ${OPSCOPE_GIT_TAG})
  FetchContent_MakeAvailable(opscope)
elseif(NOT TARGET opscope::opscope)
  find_package(opscope REQUIRED)
endif()

foreach(example debug_model custom_op)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE opscope::opscope)
endforeach()
