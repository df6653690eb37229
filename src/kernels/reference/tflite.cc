// The stages that the ops of .tflite files are built from. Each is typed, since most have no other
// kernel.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "graph/ops/fixed_point_math.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

void run_rescale(const ReferenceCall& call) {
  const AttributeReader attrs = call.attrs();
  const int64_t zero = attrs.integer("zero_point");
  const int64_t low = attrs.integer("low") - zero;
  const int64_t high = attrs.integer("high") - zero;
  const Elements x = call.in(0);
  const Elements factors = call.in(1);
  const Strides strides = factors.strides_as(x.shape);
  const bool has_one = factors.count() == 1;
  Ints position(x.shape.size());
  for (int64_t i = 0, count = x.count(); i < count; ++i) {
    int64_t at = 0;
    for (std::size_t axis = 0; !has_one && axis < strides.size(); ++axis)
      at += position[axis] * strides[axis];
    if (!has_one) advance(position, x.shape);
    int64_t value = 0;
    if (call.op.has(2)) {
      const Multiplier scale{factors.get<int64_t>(at), call.in(2).get<int64_t>(at)};
      value = x.dtype == DType::kInt64
                  ? scale.times_wide(x.get<int64_t>(i))
                  : scale.saturating_times(static_cast<std::int32_t>(x.get<int64_t>(i)));
    } else {
      value = nearest_level(x.get(i) * factors.get(at));
    }
    call.out().set(i, std::clamp(value, low, high) + zero);
  }
}

void run_look_up(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const Elements table = call.in(1);
  const Elements y = call.out();
  for (int64_t i = 0, count = x.count(), mask = table.count() - 1; i < count; ++i)
    y.copy(i, table, x.get<int64_t>(i) & mask);
}

void run_unit_rows(const ReferenceCall& call) {
  const Ints x = call.in(0).all<int64_t>();
  for (int64_t start = 0, size = call.op.shape(0).back(); start < std::ssize(x); start += size) {
    int64_t squares = 0;
    for (int64_t i = start; i < start + size; ++i)
      squares = std::min<int64_t>(squares + x[i] * x[i], INT32_MAX);
    Multiplier scale = Multiplier::inverse_root(squares);
    const bool raises_first = call.attrs().flag("raises_first");
    scale.shift += raises_first ? 0 : 7;
    for (int64_t i = start; i < start + size; ++i)
      call.out().set(i, scale.saturating_times(raises_first ? 128 * x[i] : x[i]));
  }
}

void run_standard_rows(const ReferenceCall& call) {
  const Ints x = call.in(0).all<int64_t>();
  for (int64_t start = 0, size = call.op.shape(0).back(); start < std::ssize(x); start += size) {
    int64_t sum = 0;
    int64_t squares = 0;
    for (int64_t i = start; i < start + size; ++i) {
      sum += x[i];
      squares += x[i] * x[i];
    }
    const int64_t mean = sum * 1024 / size;
    const int64_t variance = (squares * ((1 << 20) / size) - mean * mean) / (1 << 20);
    const Multiplier scale =
        Multiplier::inverse_root(variance < 1 ? call.attrs().integer("flat_variance") : variance);
    for (int64_t i = start; i < start + size; ++i)
      call.out().set(i, scale.saturating_times(1024 * x[i] - mean));
  }
}

/// An output position's two neighbours in the input, and the second's weight.
template <class Weight>
struct Between {
  int64_t first;
  int64_t second;
  Weight weight;
};

/// For uint8 LiteRT works in float32, and otherwise in 1024ths.
template <class Weight>
std::vector<Between<Weight>> neighbours(const ReferenceCall& call, int axis) {
  const int64_t from = call.op.shape(0)[axis];
  const int64_t to = call.op.output_shape()[axis];
  const int64_t less = call.attrs().flag("align_corners") && to > 1 ? 1 : 0;
  const bool is_centred = call.attrs().flag("half_pixel_centers");
  std::vector<Between<Weight>> all;
  for (int64_t i = 0; i < to; ++i) {
    const auto inside = [&](auto at) {
      return std::clamp<int64_t>(static_cast<int64_t>(at), 0, from - 1);
    };
    if constexpr (std::is_same_v<Weight, float>) {
      const float step = static_cast<float>(from - less) / static_cast<float>(to - less);
      const float at =
          is_centred ? (static_cast<float>(i) + 0.5F) * step - 0.5F : static_cast<float>(i) * step;
      all.push_back({inside(at), inside(std::ceil(at)), at - static_cast<float>(inside(at))});
    } else {
      const int64_t step = (1024 * (from - less) + (to - less) / 2) / (to - less);
      const int64_t at = i * step + (is_centred ? step / 2 - 512 : 0);
      all.push_back({inside(at / 1024), inside((at + 1023) / 1024), at - 1024 * inside(at / 1024)});
    }
  }
  return all;
}

template <class T, class Weight>
void blend(const ReferenceCall& call) {
  const Shape& shape = call.op.shape(0);
  const int64_t channels = shape[3];
  const Tensor aligned = call.in(0).borrowed().clone();
  const auto down = neighbours<Weight>(call, 1);
  const auto across = neighbours<Weight>(call, 2);
  T* out = call.args.out<T>();
  constexpr Weight kOne = std::is_same_v<Weight, float> ? 1 : 1024;
  constexpr int64_t kGroup = 8;  // Channels, of which a pixel's last may run over into the next.
  const int64_t line = shape[2] * channels;
  const int64_t length = std::ssize(across) * channels;
  std::vector<Weight> upper(line + kGroup);
  std::vector<Weight> lower(line + kGroup);
  std::vector<Weight> sums(length + kGroup);
  for (int64_t image = 0; image < shape[0]; ++image) {
    for (const Between<Weight>& y : down) {
      const T* lines = aligned.data<T>().data() + image * shape[1] * line;
      for (int64_t i = 0; i < line; ++i) {
        upper[i] = lines[y.first * line + i] * (kOne - y.weight);
        lower[i] = lines[y.second * line + i] * y.weight;
      }
      Weight* sum = sums.data();
      for (const Between<Weight>& x : across) {
        const int64_t first = x.first;
        const int64_t second = x.second;
        const Weight dx = x.weight;
        for (int64_t c = 0; c < channels; c += kGroup) {
          const std::array<const Weight*, 4> at{
              &upper[first * channels + c], &lower[first * channels + c],
              &upper[second * channels + c], &lower[second * channels + c]};
          std::array<Weight, kGroup> group{};
          for (int64_t i = 0; i < kGroup; ++i)
            group[i] =
                at[0][i] * (kOne - dx) + at[1][i] * (kOne - dx) + at[2][i] * dx + at[3][i] * dx;
          std::memcpy(sum + c, group.data(), sizeof(group));
        }
        sum += channels;
      }
      sum = sums.data();
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) {
        if constexpr (std::is_same_v<Weight, float>) {
          // NOLINTNEXTLINE(bugprone-incorrect-roundings): LiteRT rounds so.
          out[i] = static_cast<T>(static_cast<int>(sum[i] + 0.5F));
        } else {
          out[i] = static_cast<T>((sum[i] + (sum[i] > 0 ? 1 << 19 : -(1 << 19))) / (1 << 20));
        }
      }
      out += length;
    }
  }
}

}  // namespace

void add_tflite_references(ReferenceKernels& kernels) {
  kernels["tflite.rescale"] = run_rescale;
  kernels["tflite.look_up"] = run_look_up;
  kernels["tflite.unit_rows"] = run_unit_rows;
  kernels["tflite.standard_rows"] = run_standard_rows;
  kernels["tflite.bits"] = [](const ReferenceCall& call) {
    std::copy_n(call.args.in<char>(0), byte_count({call.op.dtype(0), call.op.shape(0)}),
                call.args.out<char>());
  };
  kernels["tflite.blend"] = [](const ReferenceCall& call) {
    const DType dtype = call.op.dtype(0);
    dtype == DType::kUInt8  ? blend<std::uint8_t, float>(call)
    : dtype == DType::kInt8 ? blend<std::int8_t, int64_t>(call)
                            : blend<std::int16_t, int64_t>(call);
  };
}

}  // namespace opscope
