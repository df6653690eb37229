# A module, loaded on first use, so that gRPC and protobuf stay out of programs that run locally.
set(generated service.pb.cc service.grpc.pb.cc)
add_custom_command(OUTPUT ${generated} service.pb.h service.grpc.pb.h
  COMMAND ${OPSCOPE_PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${OPSCOPE_GRPC_PLUGIN} service.proto
  DEPENDS service.proto)
add_custom_target(opscope_wire DEPENDS service.pb.h)

opscope_units(sources *.cc)
add_library(opscope_remote MODULE ${sources} ${generated})
opscope_configure(opscope_remote)
add_dependencies(opscope_remote opscope_wire)
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -w)
target_include_directories(opscope_remote SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opscope_remote PRIVATE opscope opscope_internal PkgConfig::OPSCOPE_GRPC)
target_link_options(opscope_remote PRIVATE LINKER:--as-needed)
