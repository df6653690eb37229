#include <dlpack/dlpack.h>

#include "opscope/tensor.h"
#include "runtime/dtype.h"
#include "runtime/errors.h"
#include "runtime/layout.h"

namespace opscope {
namespace {

constexpr std::uint8_t kBoolCode = 6;  // kDLBool, which headers before DLPack 0.8 lack.

DLDataType dlpack_type(DType dtype) {
  if (is_float8(dtype)) throw unsupported("expected a dtype that DLPack has, found {}", dtype);
  std::uint8_t code = is_float(dtype) ? kDLFloat : is_signed(dtype) ? kDLInt : kDLUInt;
  if (dtype == DType::kBool) code = kBoolCode;
  if (dtype == DType::kBFloat16) code = kDLBfloat;
  return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(DLDataType type) {
  for (int i = 0; !is_small(static_cast<DType>(i)); ++i) {
    const DLDataType known = dlpack_type(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  throw unsupported("DLPack type code {} with {} bits and {} lanes is not supported", type.code,
                    type.bits, type.lanes);
}

struct Exported {
  Tensor tensor;
  Shape shape;
  Strides strides;
  DLManagedTensor managed;
};

}  // namespace

Tensor Tensor::from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw invalid("expected a DLPack tensor, found a null pointer");
  const DLTensor& source = managed->dl_tensor;
  const bool on_device = source.device.device_type == kDLCUDA;
  if (!on_device && source.device.device_type != kDLCPU &&
      source.device.device_type != kDLCUDAHost) {
    throw unsupported("expected a DLPack tensor in host or CUDA memory, found device type {}",
                      static_cast<int>(source.device.device_type));
  }
  const Shape shape(source.shape, source.shape + source.ndim);
  const DType dtype = dtype_from(source.dtype);
  const void* data = static_cast<char*>(source.data) + source.byte_offset;
  Tensor tensor = on_device ? borrow_on_device(source.device.device_id, dtype, shape, data)
                            : borrow(dtype, shape, data);
  if (source.strides != nullptr) {
    const Strides strides(source.strides, source.strides + source.ndim);
    if (!is_row_major(shape, strides)) {
      throw invalid("expected a contiguous DLPack tensor, found shape {} with strides {}", shape,
                    strides);
    }
  }
  tensor.owner_ = std::shared_ptr<DLManagedTensor>(managed, [](DLManagedTensor* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  return tensor;
}

DLManagedTensor* Tensor::to_dlpack() const {
  if (!defined()) throw invalid("an undefined tensor cannot be exported");
  const DLTensor described{data_,
                           device_ < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, device_},
                           rank_of(shape()),
                           dlpack_type(dtype()),
                           nullptr,
                           nullptr,
                           0};
  auto* exported = new Exported{*this, shape(), row_major(shape()), {described, nullptr, nullptr}};
  exported->managed.dl_tensor.shape = exported->shape.data();
  exported->managed.dl_tensor.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* done) {
    delete static_cast<Exported*>(done->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace opscope
