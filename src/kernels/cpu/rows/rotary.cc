// RotaryEmbedding, as ONNX and as ONNX Runtime have it.
#include "kernels/cpu/rows/rotary.h"

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/indices.h"
#include "kernels/rotary.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

KernelOrReason prepare_rotary(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const std::optional<RotaryForm> form = rotary_form(request);
  if (!form) return kNotEachPosition;
  const int places = form->positions;
  const int cos = form->cos;
  const int64_t size = form->size;
  const Shape& shape = request.shape(0);
  const int64_t tokens = shape[shape.size() - 2];
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.run = [=, rotation = Rotation{size, form->pairs, request.attrs().flag("interleaved")},
                table = request.shape(cos), heads = element_count(shape) / size / shape[0] / tokens,
                batch = shape[0], by_head = request.rank(0) == 4](const KernelArgs& args) {
    const auto* positions = args.in<int64_t>(places);
    for (int64_t i = 0; i < batch * tokens; ++i) checked_index(positions[i], table[0]);
    parallel_for(
        batch * tokens, ceil_div(kElementsPerThread, heads * size),
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t angles = checked_index(positions[i], table[0]) * table[1];
            for (int64_t head = 0; head < heads; ++head) {
              const int64_t at =
                  (by_head ? (i / tokens * heads + head) * tokens + i % tokens : i * heads + head) *
                  size;
              rotation.apply(args.in(0) + at, args.in(cos) + angles, args.in(cos + 1) + angles,
                             args.out() + at);
            }
          }
        });
  };
  return kernel;
}

}  // namespace

void Rotation::apply(const float* x, const float* cos, const float* sin, float* y) const {
  std::copy(x + 2 * pairs, x + size, y + 2 * pairs);
  if (!interleaved) return kernels->rotate(x, cos, sin, pairs, y);
  for (int64_t i = 0; i < pairs; ++i) {
    y[2 * i] = x[2 * i] * cos[i] - x[2 * i + 1] * sin[i];
    y[2 * i + 1] = x[2 * i] * sin[i] + x[2 * i + 1] * cos[i];
  }
}

void add_rotary_kernels(KernelRegistry& registry) {
  registry.add("RotaryEmbedding com.microsoft.RotaryEmbedding", "highway.rotary", prepare_rotary);
}

}  // namespace opscope
