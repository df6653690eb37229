// The ops of com.microsoft that simpler ones cannot stand for.
#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "kernels/reference/reference.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// Gauss-Jordan elimination with the largest pivot. A singular matrix gives infinities and NaN.
void run_inverse(const ReferenceCall& call) {
  const int64_t n = call.op.shape(0).back();
  for (int64_t first = 0, count = call.out().count(); first < count; first += n * n) {
    std::vector rows(n, std::vector<double>(2 * n));  // The matrix beside the identity.
    for (int64_t i = 0; i < n * n; ++i) rows[i / n][i % n] = call.in(0).get(first + i);
    for (int64_t i = 0; i < n; ++i) rows[i][n + i] = 1;
    for (int64_t j = 0; j < n; ++j) {
      const auto smaller = [j](const auto& a, const auto& b) {
        return std::abs(a[j]) < std::abs(b[j]);
      };
      std::swap(rows[j], *std::max_element(rows.begin() + j, rows.end(), smaller));
      const double pivot = rows[j][j];
      for (double& value : rows[j]) value /= pivot;
      for (int64_t i = 0; i < n; ++i) {
        const double factor = rows[i][j];
        for (int64_t k = 0; i != j && k < 2 * n; ++k) rows[i][k] -= factor * rows[j][k];
      }
    }
    for (int64_t i = 0; i < n * n; ++i) call.out().set(first + i, rows[i / n][n + i % n]);
  }
}

/// Where sample `index` of `count` lies, between two fractions of an axis of `size`. It is worked
/// in float32 as ONNX Runtime does, because that decides whether the last one is still inside.
float crop_position(float from, float to, int64_t index, int64_t count, int64_t size) {
  const auto span = static_cast<float>(size - 1);
  if (count == 1) return 0.5F * (from + to) * span;
  if (index == count - 1) return to * span;
  return from * span +
         static_cast<float>(index) * ((to - from) * span / static_cast<float>(count - 1));
}

void run_crop_and_resize(const ReferenceCall& call) {
  const Shape& in = call.op.shape(0);
  const Shape& out = call.op.output_shape();
  const bool nearest = call.attrs().text("mode") == "nearest";
  const double outside = call.attrs().real("extrapolation_value");
  Ints at(4);
  for (int64_t i = 0, count = call.out().count(); i < count; ++i, advance(at, out)) {
    const auto image = call.in(2).get<int64_t>(at[0]);
    if (image < 0 || image >= in[0])
      throw invalid("batch index {} is out of range; expected 0 to {}", image, in[0] - 1);
    std::array<double, 2> place{};
    bool inside = true;
    for (const int axis : {0, 1}) {
      const auto corner = [&](int which) {
        return static_cast<float>(call.in(1).get(4 * at[0] + which));
      };
      place[axis] =
          crop_position(corner(axis), corner(axis + 2), at[axis + 2], out[axis + 2], in[axis + 2]);
      inside &= place[axis] >= 0 && place[axis] <= static_cast<double>(in[axis + 2] - 1);
      if (nearest) place[axis] = std::round(place[axis]);
    }
    const auto pixel = [&](double y, double x) {
      const int64_t line = (image * in[1] + at[1]) * in[2] + static_cast<int64_t>(y);
      return call.in(0).get(line * in[3] + static_cast<int64_t>(x));
    };
    const auto between = [](double position, const auto& value) {
      const double low = std::floor(position);
      return low == position ? value(low) : std::lerp(value(low), value(low + 1), position - low);
    };
    const auto on_line = [&](double y) {
      return between(place[1], [&](double x) { return pixel(y, x); });
    };
    call.out().set(i, inside ? between(place[0], on_line) : outside);
  }
}

/// In the order of their first appearance.
void run_unsorted_unique(const ReferenceCall& call) {
  call.op.expect_rank(0, 1, 1);
  std::unordered_map<double, int64_t> places;
  std::vector<double> values;
  Ints indices;
  Ints counts;
  for (const double value : call.in(0).all()) {
    const auto [entry, is_new] = places.try_emplace(value, std::ssize(values));
    if (is_new) {
      values.push_back(value);
      counts.push_back(0);
    }
    indices.push_back(entry->second);
    ++counts[entry->second];
  }
  call.args.host->set_output(0, Tensor::from({std::ssize(values)}, values).cast(call.op.dtype(0)));
  call.args.host->set_output(1, Tensor::from({std::ssize(indices)}, indices));
  call.args.host->set_output(2, Tensor::from({std::ssize(counts)}, counts));
}

/// MurmurHash3_x86_32 of each element's bytes, which are one or two whole words.
void run_murmur_hash(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const auto bytes = static_cast<std::uint32_t>(size_of(x.dtype));
  const auto seed = static_cast<std::uint32_t>(call.attrs().integer("seed"));
  for (int64_t i = 0, next = 0, count = x.count(); i < count; ++i) {
    std::uint32_t hash = seed;
    for (std::uint32_t done = 0; done < bytes; done += 4) {
      const auto word =
          static_cast<std::uint32_t>(load_element<int64_t>(DType::kUInt32, x.data, next++));
      hash =
          std::rotl(hash ^ (std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U), 13) * 5 + 0xE6546B64U;
    }
    hash ^= bytes;
    hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
    call.out().set<int64_t>(i, hash ^ (hash >> 16));
  }
}

}  // namespace

void add_microsoft_references(ReferenceKernels& kernels) {
  kernels["com.microsoft.Inverse"] = run_inverse;
  kernels["com.microsoft.CropAndResize"] = run_crop_and_resize;
  kernels["com.microsoft.MurmurHash3"] = run_murmur_hash;
  kernels["com.microsoft.Unique"] = run_unsorted_unique;
}

}  // namespace opscope
