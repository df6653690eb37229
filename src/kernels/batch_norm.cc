#include "kernels/batch_norm.h"

#include <cmath>

#include "kernels/weight_cache.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace opscope {

std::optional<ChannelAffine> batch_norm_affine(const OpContext& op, const Constant& bias) {
  if (op.attrs().flag("training_mode") || op.output_count > 1 || op.rank(0) < 2 || op.rank(1) != 1)
    return std::nullopt;
  enum { kBias, kGamma, kBeta, kMean, kVariance };
  std::vector<Constant> sources{bias};
  for (int input = kGamma; input <= kVariance; ++input) {
    if (!op.inputs[input].constant) return std::nullopt;
    sources.push_back(op.inputs[input].constant);
  }
  const float epsilon = op.attrs().real("epsilon");
  const auto made = cached_weights(strf("batch norm {}", epsilon), sources, [&] {
    Tensor scale(DType::kFloat32, op.shape(kGamma));
    Tensor shift(DType::kFloat32, op.shape(kGamma));
    for (int64_t c = 0; c < scale.size(); ++c) {
      const auto value = [&](int which) {
        const Constant& source = sources[which];
        return source ? load_element<double>(source->dtype, source->data, c * source->strides[0])
                      : 0;
      };
      const double factor = value(kGamma) / std::sqrt(value(kVariance) + epsilon);
      scale.data<float>()[c] = static_cast<float>(factor);
      shift.data<float>()[c] =
          static_cast<float>((value(kBias) - value(kMean)) * factor + value(kBeta));
    }
    return std::pair(Strided::of(scale), Strided::of(shift));
  });
  // Whoever holds either half keeps the cache's entry, and with it these addresses.
  return ChannelAffine{{made, &made->first}, {made, &made->second}};
}

Tensor scaled_filters(const KernelRequest& conv) {
  const Strided& stored = *conv.inputs[1].constant;
  const bool as_stored = stored.dtype == conv.dtype(1);
  if (!conv.has(fused::kScale) && as_stored) return stored.dense();
  Tensor filters = as_stored ? stored.copy() : stored.dense().cast(conv.dtype(1));
  if (!conv.has(fused::kScale)) return filters;
  const auto* scale = reinterpret_cast<const float*>(conv.inputs[fused::kScale].constant->data);
  const int64_t each = filters.size() / stored.shape[0];
  float* next = filters.data<float>().data();
  for (int64_t filter = 0; filter < stored.shape[0]; ++filter) {
    for (int64_t i = 0; i < each; ++i) *next++ *= scale[filter];
  }
  return filters;
}

std::vector<Constant> filter_sources(const KernelRequest& conv) {
  return {conv.inputs[1].constant,
          conv.has(fused::kScale) ? conv.inputs[fused::kScale].constant : nullptr};
}

}  // namespace opscope
