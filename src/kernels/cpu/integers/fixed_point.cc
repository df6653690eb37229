// 8-bit kernels that round as LiteRT's reference ones do.
#include "kernels/cpu/integers/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/fixed_point.h"
#include "graph/ops/fixed_point_math.h"
#include "kernels/cpu/cpu_kernels.h"
#include "runtime/elements.h"
#include "runtime/tensor_stats.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr int64_t kWidestVector = 16;

/// One of a kernel's constants for each of `count` columns, over and over. Zeros if it is omitted.
template <class T>
std::vector<T> repeated(const KernelRequest& request, int input, int64_t count) {
  std::vector<T> values(count);
  if (input == kNone) return values;
  const Tensor given = request.inputs[input].constant->dense();
  const std::span<const T> each = given.data<T>();
  for (int64_t i = 0; i < count; ++i) values[i] = each[i % std::ssize(each)];
  return values;
}

bool shifts_right(int64_t multiplier, int64_t shift) {
  return multiplier >= 0 && multiplier <= INT32_MAX && shift <= 0 && shift > -31;
}

Kernel elementwise_bytes(const std::function<void(const KernelArgs&, int64_t, int64_t)>& part,
                         int64_t count) {
  Kernel kernel;
  kernel.variant = simd_target();
  kernel.input(0).in_place = true;
  kernel.run = [=](const KernelArgs& args) {
    parallel_for(count, kElementsPerThread,
                 [&](int64_t begin, int64_t end) { part(args, begin, end - begin); });
  };
  return kernel;
}

KernelOrReason prepare_fixed_pair(const KernelRequest& request) {
  const FixedPointOutput output(request);
  if (size_of(request.dtype(0)) > 1 || output.rounds_once)
    return decline("needs 8 bits, and two roundings");
  const AttributeReader attrs = request.attrs();
  FixedPointPair pair{.adds = request.op.ends_with("add"),
                      .flip = request.dtype(0) == DType::kInt8 ? 0x80 : 0,
                      .left_shift = static_cast<int>(attrs.integer_or("left_shift", 0)),
                      .low = static_cast<std::int32_t>(output.low - output.offset),
                      .high = static_cast<std::int32_t>(output.high - output.offset)};
  Ints multipliers = attrs.integers_or("input_multipliers", {0, 0});
  Ints shifts = attrs.integers_or("input_shifts", {0, 0});
  multipliers.push_back(attrs.integer("multiplier"));
  shifts.push_back(attrs.integer("shift"));
  for (const int i : {0, 1, 2}) {
    if (!shifts_right(multipliers[i], shifts[i]) || pair.left_shift > 20)
      return decline("needs multipliers below 1");
    pair.multipliers[i] = static_cast<std::int32_t>(multipliers[i]);
    pair.shifts[i] = static_cast<std::int32_t>(-shifts[i]);
    pair.zeros[i] = static_cast<std::int32_t>(
        i == 2 ? output.offset : pair.flip - attrs.integers("input_offsets")[i]);
  }
  const auto real = [&](int i) { return std::ldexp(pair.multipliers[i], -31 - pair.shifts[i]); };
  for (const int i : {0, 1})
    pair.ratios[i] = static_cast<float>(std::ldexp(real(i) * real(2), pair.left_shift));
  // Less what the inputs' roundings, the result's first one, and float32 may each add.
  pair.sure_within = static_cast<float>(0.5 - 2 * real(2) - std::ldexp(1, -pair.shifts[2]) -
                                        (1 + 255 * (pair.ratios[0] + pair.ratios[1])) * 0x1p-22);
  return elementwise_bytes(
      [pair, rescale = integer_kernels().rescale_pair](const KernelArgs& args, int64_t at,
                                                       int64_t count) {
        rescale(pair, args.in<std::uint8_t>(0) + at, args.in<std::uint8_t>(1) + at,
                args.out<std::uint8_t>() + at, count);
      },
      element_count(request.shape(0)));
}

template <class Index, class Entry>
Kernel wide_look_up(int64_t count) {
  Kernel kernel;
  kernel.run = [count](const KernelArgs& args) {
    std::transform(args.in<Index>(0), args.in<Index>(0) + count, args.out<Entry>(),
                   [table = args.in<Entry>(1)](Index level) { return table[level]; });
  };
  return kernel;
}

KernelOrReason prepare_look_up(const KernelRequest& request) {
  const int64_t all = element_count(request.shape(0));
  const std::size_t entry = size_of(request.dtype(1));
  if (entry > 4 || (size_of(request.dtype(0)) == 1 && entry == 2)) return kNotItsKind;
  if (size_of(request.dtype(0)) > 1) {
    return entry == 1   ? wide_look_up<std::uint16_t, std::uint8_t>(all)
           : entry == 2 ? wide_look_up<std::uint16_t, std::uint16_t>(all)
                        : wide_look_up<std::uint16_t, std::uint32_t>(all);
  }
  if (entry > 1) return wide_look_up<std::uint8_t, std::uint32_t>(all);
  Kernel kernel = elementwise_bytes(
      [look_up = integer_kernels().look_up](const KernelArgs& args, int64_t at, int64_t count) {
        look_up(args.in<std::uint8_t>(1), args.in<std::uint8_t>(0) + at,
                args.out<std::uint8_t>() + at, count);
      },
      element_count(request.shape(0)));
  kernel.input(0).in_place = request.dtype(1) == request.dtype(0);
  return kernel;
}

/// Floats that only have to be rounded to bytes, as QUANTIZE has them.
KernelOrReason prepare_rounding(const KernelRequest& request) {
  const Constant& factor = request.inputs[1].constant;
  if (request.dtype(0) != DType::kFloat32 || size_of(request.outputs[0].dtype) > 1 || !factor ||
      element_count(factor->shape) != 1 || value_at(factor->dense(), 0) != 1)
    return kNotItsKind;
  const auto zero = static_cast<int>(request.attrs().integer("zero_point"));
  const auto bound = [&](const char* name) {
    return static_cast<float>(request.attrs().integer(name) - zero);
  };
  Kernel kernel = elementwise_bytes(
      [zero, low = bound("low"), high = bound("high")](const KernelArgs& args, int64_t at,
                                                       int64_t count) {
        const float* x = args.in(0) + at;
        std::uint8_t* y = args.out<std::uint8_t>() + at;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          const float above = x[i] > low ? x[i] : low;
          const float inside = above < high ? above : high;
          y[i] = static_cast<std::uint8_t>(
              static_cast<int>(inside + __builtin_copysignf(0x1.FFFFFEp-2F, inside)) + zero);
        }
      },
      element_count(request.shape(0)));
  kernel.input(0).in_place = false;
  return kernel;
}

/// Sums of any width, with constant multipliers along the last axis.
KernelOrReason prepare_wide_rescale(const KernelRequest& request) {
  const bool is_long = request.dtype(0) == DType::kInt64;
  if ((!is_long && request.dtype(0) != DType::kInt32) || request.rank(1) > 1 ||
      !request.inputs[1].constant || (request.has(2) && !request.inputs[2].constant))
    return kNotItsKind;
  const int64_t count = element_count(request.shape(0));
  const int64_t columns = element_count(request.shape(1));
  std::vector<Multiplier> multipliers;
  const std::vector<double> factors = request.reals(1);
  for (const int64_t shift : request.has(2) ? request.ints(2) : Ints())
    multipliers.push_back({static_cast<int64_t>(factors[multipliers.size()]), shift});
  const int64_t zero = request.attrs().integer("zero_point");
  Kernel kernel;
  kernel.scratch_bytes = count * sizeof(int64_t);
  kernel.run = [=, low = request.attrs().integer("low") - zero,
                high = request.attrs().integer("high") - zero,
                to = request.outputs[0].dtype](const KernelArgs& args) {
    auto* levels = reinterpret_cast<int64_t*>(args.scratch);
    for (int64_t i = 0, column = 0; i < count;
         ++i, column = column + 1 < columns ? column + 1 : 0) {
      const int64_t x = is_long ? args.in<int64_t>(0)[i] : args.in<std::int32_t>(0)[i];
      const int64_t scaled = multipliers.empty()
                                 ? nearest_level(static_cast<double>(x) * factors[column])
                             : is_long ? multipliers[column].times_wide(x)
                                       : multipliers[column].saturating_times(x);
      levels[i] = std::clamp(scaled, low, high) + zero;
    }
    convert_elements(DType::kInt64, levels, to, args.outputs[0], count);
  };
  return kernel;
}

KernelOrReason prepare_softmax(const KernelRequest& request) {
  const int64_t size = request.shape(0).back();
  if (size_of(request.dtype(0)) > 1 || size_of(request.outputs[0].dtype) > 1) return kNotItsKind;
  const AttributeReader attrs = request.attrs();
  std::array<std::int32_t, 256> powers{};  // By the distance below a row's largest.
  for (int64_t i = 0; i < 256 && -i >= attrs.integer("diff_min"); ++i)
    powers[i] = static_cast<std::int32_t>(
        softmax_power(-i, {attrs.integer("multiplier"), attrs.integer("shift")}));
  Kernel kernel;
  kernel.scratch_bytes = size * sizeof(int64_t);
  kernel.run = [=, count = element_count(request.shape(0)),
                flip = request.dtype(0) == DType::kInt8 ? 0x80 : 0](const KernelArgs& args) {
    const std::span row(reinterpret_cast<int64_t*>(args.scratch), size);
    for (int64_t start = 0; start < count; start += size) {
      const std::uint8_t* x = args.in<std::uint8_t>(0) + start;
      int largest = 0;
      for (int64_t i = 0; i < size; ++i) largest = std::max(largest, x[i] ^ flip);
      for (int64_t i = 0; i < size; ++i) row[i] = powers[largest - (x[i] ^ flip)];
      softmax_shares(row, 8);
      for (int64_t i = 0; i < size; ++i)
        args.out<std::uint8_t>()[start + i] = static_cast<std::uint8_t>(row[i] ^ flip);
    }
  };
  return kernel;
}

}  // namespace

std::optional<std::string> FixedPointStage::refusal(const KernelRequest& request, int64_t columns) {
  const IntegerProduct roles = IntegerProduct::of(request);
  if (size_of(request.outputs[0].dtype) > 1) return "needs an output of 8 bits";
  for (const int input : {roles.whole_bias, roles.factors, roles.shifts}) {
    if (input != kNone && (!request.inputs[input].constant || request.rank(input) > 1))
      return "needs a constant bias and constant factors";
  }
  const auto is_small = [](double factor) { return factor >= 0 && factor < 0x1p30; };
  if (roles.shifts == kNone)
    return std::ranges::all_of(repeated<double>(request, roles.factors, columns), is_small)
               ? std::nullopt
               : std::optional("needs factors from 0 to 2^30");
  const std::vector<std::int32_t> shifts = repeated<std::int32_t>(request, roles.shifts, columns);
  const std::vector<std::int32_t> multipliers =
      repeated<std::int32_t>(request, roles.factors, columns);
  for (int64_t i = 0; i < columns; ++i) {
    if (!shifts_right(multipliers[i], std::max(shifts[i], -30))) return "needs multipliers below 1";
  }
  return std::nullopt;
}

FixedPointStage::FixedPointStage(const KernelRequest& request, int64_t columns)
    : columns_(columns), period_(std::lcm(columns, kWidestVector)) {
  const IntegerProduct roles = IntegerProduct::of(request);
  if (period_ > 8 * kWidestVector) period_ = columns;
  const int64_t count = period_ + kWidestVector;  // A whole vector may be read from any column.
  bias_ = repeated<std::int32_t>(request, roles.whole_bias, count);
  if (roles.shifts == kNone) {
    factors_ = repeated<double>(request, roles.factors, count);
    near_factors_.assign(factors_.begin(), factors_.end());
  } else {
    multipliers_ = repeated<std::int32_t>(request, roles.factors, count);
    shifts_ = repeated<std::int32_t>(request, roles.shifts, count);
    for (std::int32_t& shift : shifts_) shift = -std::max(shift, -31);
  }
  const AttributeReader attrs = request.attrs();
  bounds_.zero = static_cast<std::int32_t>(attrs.integer("zero_point"));
  bounds_.low = static_cast<std::int32_t>(attrs.integer("low")) - bounds_.zero;
  bounds_.high = static_cast<std::int32_t>(attrs.integer("high")) - bounds_.zero;
}

void FixedPointStage::finish(std::uint8_t* y, const std::int32_t* sums, int64_t stride, Range rows,
                             Range columns) const {
  FixedPointRows block = bounds_;
  block.bias = bias_.data() + columns.begin;
  if (factors_.empty()) {
    block.multipliers = multipliers_.data() + columns.begin;
    block.shifts = shifts_.data() + columns.begin;
  } else {
    block.factors = factors_.data() + columns.begin;
    block.near_factors = near_factors_.data() + columns.begin;
  }
  y += rows.begin * columns_ + columns.begin;
  const auto run = [&](int64_t count, int64_t width, int64_t sums_stride, int64_t y_stride) {
    std::tie(block.rows, block.columns, block.sums, block.sums_stride, block.y_stride) =
        std::tuple(count, width, sums, sums_stride, y_stride);
    kernels_->rescale_sums(block, y);
    sums += count * sums_stride;
    y += count * y_stride;
  };
  int64_t left = rows.size();
  if (period_ > columns_ && stride == columns_ &&
      columns.size() == columns_) {  // So that vectors are full.
    run(left * columns_ / period_, period_, period_, period_);
    left %= period_ / columns_;
  }
  run(left, columns.size(), stride, columns_);
}

void add_fixed_point_kernels(KernelRegistry& registry) {
  registry.add("opscope.quantized_add opscope.quantized_mul", "highway.fixed_point",
               prepare_fixed_pair);
  registry.add("opscope.quantized_softmax", "table.softmax", prepare_softmax);
  registry.add("tflite.look_up", "highway.look_up", prepare_look_up);
  registry.add("tflite.rescale", "plain.rescale", [](const KernelRequest& request) {
    return is_float(request.dtype(0)) ? prepare_rounding(request) : prepare_wide_rescale(request);
  });
}

}  // namespace opscope
