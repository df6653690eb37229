// Turning a call by name into the launch of one of a library's CUDA kernels.
#include <algorithm>

#include "kernels/tvm/host.h"

namespace opscope {
namespace {

/// The driver reads as many bytes from each as its parameter has.
union LaunchParameter {
  void* pointer;
  std::int64_t int64;
  std::int32_t int32;
  double float64;
  float float32;
};

LaunchParameter pack(const TvmType& type, const NamedCall& call, std::size_t index) {
  constexpr int kHandle = 3;
  LaunchParameter value{};
  const bool whole = type.code <= 1;
  if (type.code == kHandle) {
    value.pointer = call.pointer(index);
  } else if (whole && type.bits == 64) {
    value.int64 = call.integer(index);
  } else if (whole && type.bits == 32) {
    value.int32 = static_cast<std::int32_t>(call.integer(index));
  } else if (type.dtype() == DType::kFloat64) {
    value.float64 = call.real(index);
  } else if (type.dtype() == DType::kFloat32) {
    value.float32 = static_cast<float>(call.real(index));
  } else {
    throw unsupported("expected a pointer or a 32 or 64-bit number as parameter {}, found {}",
                      index, type.dtype());
  }
  return value;
}

}  // namespace

void launch_tvm_kernel(const TvmKernel& kernel, const NamedCall& call, Device& device) {
  within(strf("kernel '{}'", kernel.name), [&] {
    const std::size_t count = kernel.parameters.size();
    if (call.slots.size() != count + kernel.launch_tags.size()) {
      throw invalid("expected {} and {}, found {} arguments", count_of(count, "parameter"),
                    count_of(kernel.launch_tags.size(), "extent"), call.slots.size());
    }
    std::vector<LaunchParameter> values(count);
    ForeignLaunch launch{kernel.code, kernel.name};
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = pack(kernel.parameters[i], call, i);
      launch.arguments.push_back(&values[i]);
    }
    for (std::size_t i = 0; i < kernel.launch_tags.size(); ++i) {
      const std::string& tag = kernel.launch_tags[i];
      const std::int64_t value = call.integer(count + i);
      if (value < 0 || value > INT32_MAX)
        throw invalid("expected an extent for {}, found {}", tag, value);
      const bool is_grid = tag.starts_with("blockIdx.");
      if (tag == "tir.use_dyn_shared_memory") {
        launch.shared_bytes = static_cast<int>(value);
      } else if ((!is_grid && !tag.starts_with("threadIdx.")) || tag.back() < 'x' ||
                 tag.back() > 'z') {
        throw unsupported("expected the extent of a grid or a block, found the tag '{}'", tag);
      } else if (value > 0) {
        (is_grid ? launch.grid : launch.block)[tag.back() - 'x'] = static_cast<unsigned>(value);
      }
    }
    device.launch_foreign(launch);
  });
}

}  // namespace opscope
