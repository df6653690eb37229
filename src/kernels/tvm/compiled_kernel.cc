// A compiled function as a kernel.
#include "formats/tvm/graph.h"
#include "kernels/tvm/host.h"
#include "kernels/tvm/library.h"
#include "kernels/weight_cache.h"

namespace opscope {
namespace {

/// What TVM 0.7 to 0.9 assume without checking; a library does not say which version made it.
constexpr std::size_t kAssumedAlignment = 128;
static_assert(kHostAlignment % kAssumedAlignment == 0);

class CompiledCall {
 public:
  CompiledCall(const KernelRequest& request, const CompiledFunction& compiled)
      : library_(compiled.library),
        function_(library_->function(compiled.name)),
        device_(request.device),
        inputs_(request.input_count()) {
    for (const Operand& input : request.inputs) {
      add({input.dtype, input.shape}, compiled);
      if (input.constant)
        arguments_.back().weights = weights_as(input.constant, row_major(input.shape), device_);
    }
    for (const TensorType& output : request.outputs) add(output, compiled);
    slots_.resize(arguments_.size());
    codes_.resize(arguments_.size());
  }

  void operator()(const KernelArgs& args) {
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      Argument& argument = arguments_[i];
      void* data = argument.weights ? const_cast<void*>(argument.weights.get())
                   : i < inputs_    ? args.inputs[i]
                                    : args.outputs[i - inputs_];
      // Only the caller's own zero-copy memory can be misaligned.
      if (!device_ && reinterpret_cast<std::uintptr_t>(data) % kAssumedAlignment != 0) {
        if (!argument.aligned) argument.aligned = allocate(argument.bytes);
        if (i < inputs_) std::memcpy(argument.aligned.get(), data, argument.bytes);
        data = argument.aligned.get();
      }
      argument.tensor.data = data;
      argument.tensor.shape = argument.shape.data();
      slots_[i].pointer = &argument.tensor;
      codes_[i] = tvm_abi::kTensor;
    }
    call_compiled(function_, slots_, codes_, library_->blob(), {device_, &pool_});
    for (int i = inputs_; i < std::ssize(arguments_); ++i) {
      const Argument& output = arguments_[i];
      if (output.tensor.data != args.outputs[i - inputs_])
        std::memcpy(args.outputs[i - inputs_], output.tensor.data, output.bytes);
    }
  }

 private:
  struct Argument {
    DLTensor tensor{nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};
    Shape shape{};
    std::size_t bytes = 0;
    std::shared_ptr<const void> weights{};
    Memory aligned{};
  };

  void add(const TensorType& type, const CompiledFunction& compiled) {
    Argument& argument = arguments_.emplace_back();
    argument.shape = compiled.flattens ? Shape{element_count(type.shape)} : type.shape;
    argument.shape.reserve(1);  // So that a scalar's shape is not null.
    argument.bytes = byte_count(type);
    const TvmType element = TvmType::of(type.dtype);
    argument.tensor.device = {static_cast<DLDeviceType>(compiled.device), 0};
    argument.tensor.ndim = rank_of(argument.shape);
    argument.tensor.dtype = {element.code, element.bits, element.lanes};
  }

  std::shared_ptr<const TvmLibrary> library_;
  tvm_abi::Function function_;
  Device* device_;
  int inputs_;
  std::vector<Argument> arguments_;
  std::vector<tvm_abi::Slot> slots_;
  std::vector<std::int32_t> codes_;
  WorkspacePool pool_;  // The device's.
};

}  // namespace

Kernel prepare_compiled(const KernelRequest& request) {
  const CompiledFunction& compiled = *request.resolved->op->compiled;
  Kernel kernel;
  if (compiled.is_built_in()) {  // The same bytes as another dtype.
    kernel.run = [bytes = byte_count(request.outputs[0])](const KernelArgs& args) {
      std::memcpy(args.outputs[0], args.inputs[0], bytes);
    };
    return kernel;
  }
  for (int i = 0; i < request.input_count(); ++i)
    kernel.input(i).packed = request.inputs[i].constant != nullptr;
  kernel.run = [call = std::make_shared<CompiledCall>(request, compiled)](const KernelArgs& args) {
    (*call)(args);
  };
  return kernel;
}

}  // namespace opscope
