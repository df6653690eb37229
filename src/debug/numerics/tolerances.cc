#include "debug/numerics/tolerances.h"

#include <algorithm>
#include <cmath>

namespace opscope {
namespace {

/// Two right runs of a quantized ResNet-50 end 17 dB apart, with single elements much further.
constexpr double kRoundingNoiseDb = 10;

struct Defaults {
  double rtol = 0;
  double atol = 0;  ///< For inputs of about 1.
};

Defaults defaults_for(DType dtype) {
  switch (dtype) {
    case DType::kFloat64: return {1e-9, 1e-15};
    case DType::kFloat32: return {1e-4, 1e-6};
    case DType::kFloat16: return {1e-2, 1e-3};
    case DType::kBFloat16: return {8e-2, 8e-3};
    default: return {};
  }
}

/// For a float tensor next to its counterpart in a model with 8-bit weights and activations.
constexpr double kQuantizedRtol = 0.25;

DType coarser(DType a, DType b) { return defaults_for(a).rtol >= defaults_for(b).rtol ? a : b; }

/// Ops whose result may be all rounding error, because their inputs cancel.
bool may_cancel(const std::string& op) {
  return op == "Add" || op == "Sub" || op == "Sum" || op.starts_with("Reduce") ||
         op.ends_with("AveragePool");
}

}  // namespace

Tolerances::Tolerances(const DiffOptions& options, DType ours, DType theirs,
                       bool across_quantization)
    : options_(options),
      precision_(coarser(ours, theirs)),
      across_quantization_(across_quantization),
      inherits_levels_(across_quantization) {}

DType Tolerances::precision_of_pair(DType ours, DType theirs) const {
  const DType dtype = coarser(ours, theirs);
  return is_float(dtype) && precision_ != DType::kFloat32 ? coarser(dtype, precision_) : dtype;
}

Tolerance Tolerances::next(const ResolvedNode& node, DType precision, double input_size,
                           const Coding* coding) {
  coarsest_ = coarser(coarsest_, precision);
  const double scale = may_cancel(node.op->name) ? input_size : std::min(input_size, 1.0);
  Tolerance fitting{defaults_for(precision).atol * scale, defaults_for(precision).rtol,
                    is_float(precision) ? kInheritedWidening * defaults_for(coarsest_).rtol : 0};
  // One value that rounds the other way moves many later ones by a level.
  if (!is_float(precision) && may_round_apart(node)) fitting.atol = 1;
  if (inherits_levels_) fitting.wide_rtol = kInheritedWidening * kQuantizedRtol;
  if (across_quantization_ && is_float(precision)) {
    fitting.own_rtol = kQuantizedRtol;
    if (coding && std::isfinite(coding->level())) fitting.atol += coding->level();
  }
  return {options_.atol.value_or(fitting.atol), options_.rtol.value_or(fitting.own_rtol),
          options_.rtol.value_or(fitting.wide_rtol)};
}

double Tolerances::rounding_of(DType dtype) const {
  return defaults_for(coarser(coarser(coarsest_, precision_), dtype)).rtol;
}

double Tolerances::decibels() const {
  return -20 * std::log10(inherits_levels_ ? kQuantizedRtol : defaults_for(coarsest_).rtol);
}

bool Tolerances::is_half() const {
  return defaults_for(coarsest_).rtol >= defaults_for(DType::kFloat16).rtol;
}

bool Tolerances::is_rounding_noise(const TensorError& error) const {
  return inherits_levels_ && !options_.rtol &&
         (across_quantization_ || error.sqnr_db > kRoundingNoiseDb);
}

// On SmolLM2, 4-bit weights leave a layer 16 dB or more, and 8-bit activations 33 dB.
bool Tolerances::is_layer_noise(const TensorError& own, bool of_weights) const {
  return !options_.rtol && own.sqnr_db > (of_weights ? kRoundingNoiseDb : 25);
}

double underflow_of(DType dtype) {
  return dtype == DType::kFloat16 ? 0x1p-23 : dtype == DType::kBFloat16 ? 0x1p-132 : 0x1p-148;
}

}  // namespace opscope
