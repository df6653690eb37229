#include "kernels/reference/reference.h"

#include <cstring>

#include "runtime/errors.h"

namespace opscope {
namespace {

const ReferenceKernel& find_reference(const KernelRequest& request) {
  static const ReferenceKernels kernels = [] {
    ReferenceKernels all;
    add_elementwise_references(all);
    add_data_references(all);
    add_linear_references(all);
    add_window_references(all);
    add_reduction_references(all);
    add_control_flow_references(all);
    add_checkpoint_references(all);
    add_indexing_references(all);
    add_sampling_references(all);
    add_signal_references(all);
    add_recurrent_references(all);
    add_microsoft_references(all);
    add_decoder_references(all);
    add_quantized_references(all);
    add_fixed_point_references(all);
    add_tflite_references(all);
    add_random_references(all);
    add_packed_references(all);
    return all;
  }();
  static const ReferenceKernel custom = run_custom_op;
  if (request.resolved->op->custom) return custom;
  const auto found = kernels.find(request.op);
  if (found == kernels.end()) throw internal_error("{} has no reference kernel", request.op);
  return found->second;
}

}  // namespace

void Elements::copy(int64_t to, const Elements& source, int64_t from, int64_t length) const {
  const auto size = static_cast<int64_t>(size_of(dtype));
  std::memcpy(static_cast<char*>(data) + to * size, static_cast<char*>(source.data) + from * size,
              length * size);
}

void run_reference(const ReferenceCall& call) { find_reference(call.op)(call); }

Kernel prepare_reference(KernelRequest request) {
  Kernel kernel;
  if (request.op == fused::kCopy) {
    kernel.input(0).strides = request.strides(0);
    kernel.input(0).any_alignment = true;
    kernel.output_strides = request.copy_strides;
    kernel.run = [copy = StridedCopy(size_of(request.dtype(0)), request.shape(0),
                                     request.strides(0), request.copy_strides)](
                     const KernelArgs& args) { copy(args.inputs[0], args.outputs[0]); };
    return kernel;
  }
  // Built-in kernels go through `Elements`, so an embedding table is read where the file has it.
  const bool built_in = !request.resolved->op->custom && request.resolved->subgraphs.empty();
  for (int i = 0; i < request.input_count(); ++i) kernel.input(i).any_alignment = built_in;
  const ReferenceKernel& run = find_reference(request);
  kernel.run = [&run, op = std::move(request)](const KernelArgs& args) { run({op, args}); };
  return kernel;
}

}  // namespace opscope
