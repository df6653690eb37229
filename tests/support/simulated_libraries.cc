#include "support/simulated_libraries.h"

#include <algorithm>
#include <numbers>

#include "runtime/errors.h"

namespace opscope::testing {
namespace {

double finish(double sum, const cuda::Extras& extras, const cuda::Operands& o, DType dtype,
              int64_t channel, int64_t at) {
  if (extras.bias) sum += load_element<double>(dtype, o.bias, channel);
  if (extras.residual) sum += load_element<double>(dtype, o.residual, at);
  if (extras.activation == cuda::Extras::kRelu) return sum < 0 ? 0 : sum;
  if (extras.activation == cuda::Extras::kNone) return sum;
  return sum / 2 *
         (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (sum + 0.044715 * sum * sum * sum)));
}

/// op(matrix), which is [rows, columns], row by row or column by column.
std::vector<double> unpack(const cuda::BlasProblem::Matrix& matrix, DType dtype, const void* data,
                           int64_t batch, int64_t rows, int64_t columns, bool by_rows) {
  if (matrix.leading < (matrix.transposed ? columns : rows))
    throw internal_error("a short leading dimension");
  std::vector<double> values(rows * columns);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      const int64_t at = matrix.transposed ? c + r * matrix.leading : r + c * matrix.leading;
      values[by_rows ? r * columns + c : c * rows + r] =
          load_element<double>(dtype, data, batch * matrix.batch_stride + at);
    }
  }
  return values;
}

/// Calls `visit(output pixel, taps)`, where each tap is an input pixel, or -1 in the padding.
template <class Visit>
void for_each_pixel(const cuda::Window3& w, const Visit& visit) {
  const auto size = [&](int axis) {
    return (w.input[axis] + 2 * w.pads_begin[axis] - (w.kernel[axis] - 1) * w.dilations[axis] - 1) /
               w.strides[axis] +
           1;
  };
  if (size(1) != w.output[1] || size(2) != w.output[2]) throw internal_error("a wrong output size");
  std::vector<int64_t> taps(w.kernel[1] * w.kernel[2]);
  for (int64_t pixel = 0; pixel < w.batch * size(1) * size(2); ++pixel) {
    for (int tap = 0; tap < std::ssize(taps); ++tap) {
      const int64_t row = pixel / size(2) % size(1) * w.strides[1] - w.pads_begin[1] +
                          tap / w.kernel[2] * w.dilations[1];
      const int64_t column =
          pixel % size(2) * w.strides[2] - w.pads_begin[2] + tap % w.kernel[2] * w.dilations[2];
      const bool inside = row >= 0 && row < w.input[1] && column >= 0 && column < w.input[2];
      taps[tap] =
          inside ? (pixel / size(2) / size(1) * w.input[1] + row) * w.input[2] + column : -1;
    }
    visit(pixel, taps);
  }
}

std::vector<double> widened(DType dtype, const void* data, int64_t count) {
  std::vector<double> values(count);
  convert_elements(dtype, data, DType::kFloat64, values.data(), count);
  return values;
}

}  // namespace

void run_blas(const cuda::BlasProblem& p, const cuda::Operands& o) {
  for (int64_t batch = 0, at = 0; batch < p.batch; ++batch) {
    const std::vector<double> w = unpack(p.w, p.factors, o.w, batch, p.m, p.k, true);
    const std::vector<double> x = unpack(p.x, p.factors, o.x, batch, p.k, p.n, false);
    for (int64_t column = 0; column < p.n; ++column) {
      for (int64_t row = 0; row < p.m; ++row, ++at) {
        double sum = 0;
        for (int64_t k = 0; k < p.k; ++k) sum += w[row * p.k + k] * x[column * p.k + k];
        store_element(p.result, o.y, at, finish(p.alpha * sum, p.extras, o, p.result, row, at));
      }
    }
  }
}

void run_conv(const cuda::ConvProblem& p, const cuda::Operands& o) {
  const cuda::Window3& window = p.window;
  const DType dtype = p.dtype;
  const int64_t depth = window.channels / p.groups;
  const std::vector<double> x =
      widened(dtype, o.x, window.batch * window.input[1] * window.input[2] * window.channels);
  const std::vector<double> w =
      widened(dtype, o.w, p.filters * window.kernel[1] * window.kernel[2] * depth);
  for_each_pixel(window, [&](int64_t pixel, const std::vector<int64_t>& taps) {
    for (int64_t filter = 0; filter < p.filters; ++filter) {
      double sum = 0;
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        const int64_t first = taps[tap] * window.channels + filter / (p.filters / p.groups) * depth;
        for (int64_t c = 0; taps[tap] >= 0 && c < depth; ++c)
          sum += x[first + c] * w[(filter * std::ssize(taps) + tap) * depth + c];
      }
      const int64_t at = pixel * p.filters + filter;
      store_element(dtype, o.y, at, finish(sum, p.extras, o, dtype, filter, at));
    }
  });
}

void run_attention(const cuda::AttentionProblem& p, const cuda::Operands& o, double closed_rows) {
  using H = cuda::Heads;
  const auto [batch, heads, queries, depth] = p.operands[H::kQ].sizes;
  for (const int i : {H::kQ, H::kK, H::kV, H::kY}) {
    const auto& strides = p.operands[i].strides;
    if (strides[3] != 1 || (strides[0] | strides[1] | strides[2]) % 8 != 0)
      throw internal_error("attention was given heads with gaps, or misaligned");
  }
  for (int64_t row = 0; row < batch * heads * queries; ++row) {
    const int64_t b = row / queries / heads;
    const int64_t query = row % queries;
    const auto place = [&](int which, int64_t token, int64_t i) {
      const auto& [sizes, strides] = p.operands[which];
      return b % sizes[0] * strides[0] + row / queries % heads / (heads / sizes[1]) * strides[1] +
             token % sizes[2] * strides[2] + i;
    };
    const auto read = [&](const void* data, int which, int64_t token, int64_t i) {
      return load_element<double>(which == H::kMask ? p.mask.value_or(p.dtype) : p.dtype, data,
                                  place(which, token, i));
    };
    std::vector<double> scores(p.is_prompt ? std::min<int64_t>(query + 1, o.key_counts[b])
                                           : p.operands[H::kK].sizes[2]);
    for (int64_t key = 0; double& score : scores) {
      for (int64_t i = 0; i < depth; ++i)
        score += p.scale * read(o.x, H::kQ, query, i) * read(o.w, H::kK, key, i);
      score += p.mask ? read(o.bias, H::kMask, query, key) : 0;
      ++key;
    }
    const double top = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = top == -INFINITY ? 0 : std::exp(score - top);
    for (int64_t i = 0; i < p.operands[H::kV].sizes[3]; ++i) {
      double sum = 0;
      for (int64_t key = 0; const double weight : scores)
        sum += weight * read(o.values, H::kV, key++, i);
      store_element(p.dtype, o.y, place(H::kY, query, i), total == 0 ? closed_rows : sum / total);
    }
  }
}

}  // namespace opscope::testing
