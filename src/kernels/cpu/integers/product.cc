#include "kernels/cpu/integers/product.h"

#include <cmath>

namespace opscope {

ByteCoding::ByteCoding(const KernelRequest& request, DType dtype, int scale, int zero)
    : signed_(dtype == DType::kInt8),
      scale_(scale != kNone && request.has(scale) ? scale : kNone),
      zero_(zero != kNone && request.has(zero) ? zero : kNone) {}

ByteCode ByteCoding::operator()(const KernelArgs& args, int64_t index) const {
  const int flip = signed_ ? 0x80 : 0;
  return {flip, (zero_ == kNone ? 0 : args.in<std::uint8_t>(zero_)[index]) ^ flip,
          scale_ == kNone ? 1 : args.in(scale_)[index]};
}

ByteCode code_spanning(float low, float high) {
  const float scale = low == high ? 1 : (high - low) / 255;
  return {.zero = static_cast<int>(std::nearbyint(std::fmin(std::fmax(-low / scale, 0.F), 255.F))),
          .scale = scale};
}

std::optional<std::string> not_plain_integer_product(const KernelRequest& request,
                                                     int64_t columns) {
  const IntegerProduct roles = IntegerProduct::of(request);
  const auto count = [&](int input) {
    return input == kNone ? 1 : element_count(request.shape(input));
  };
  if (count(0) == 0 || count(roles.w) == 0 || element_count(request.output_shape()) == 0)
    return "a tensor is empty";
  for (const int scale : {roles.x_scale, roles.w_scale, roles.y_scale}) {
    if (scale != kNone && request.dtype(scale) != DType::kFloat32) return "needs float32 scales";
  }
  for (const int input : {roles.x_scale, roles.x_zero, roles.y_scale, roles.y_zero}) {
    if (count(input) != 1) return "needs one scale and zero point for the input and the output";
  }
  for (const int input : {roles.w_scale, roles.w_zero}) {
    if (count(input) != 1 && (count(input) != columns || request.shape(input).back() != columns))
      return "needs the weights' scales to be one row";
  }
  return std::nullopt;
}

IntegerEpilogue::IntegerEpilogue(const KernelRequest& request, int64_t columns)
    : roles_(IntegerProduct::of(request)),
      columns_(columns),
      padded_(round_up(columns + 16, 64)),  // A whole vector may be read from any column.
      scale_step_(roles_.w_scale != kNone && element_count(request.shape(roles_.w_scale)) > 1 ? 1
                                                                                              : 0),
      output_(request.outputs[0].dtype),
      coding_(request, output_, roles_.y_scale, roles_.y_zero),
      activation_(request.activation),
      rounds_at_once_(roles_.y_scale != kNone && roles_.residual == kNone &&
                      (activation_.kind == Unary::kIdentity || activation_.kind == Unary::kClip)) {}

void IntegerEpilogue::prepare(const KernelArgs& args) const {
  auto* scale = reinterpret_cast<float*>(args.scratch);
  float* bias = scale + padded_;
  auto* whole_bias = reinterpret_cast<std::int32_t*>(bias + padded_);
  std::fill_n(args.scratch, terms_bytes(), std::byte{});
  const RowKernels& rows = row_kernels();
  const float one = 1;
  const auto given = [&](int input) { return input == kNone ? &one : args.in(input); };
  rows.binary(Binary::kMul, given(roles_.x_scale), 0, given(roles_.w_scale), scale_step_, scale,
              columns_);
  if (roles_.bias != kNone) std::copy_n(args.in(roles_.bias), columns_, bias);
  if (roles_.whole_bias != kNone)
    std::copy_n(args.in<std::int32_t>(roles_.whole_bias), columns_, whole_bias);
  if (rounds_at_once_)
    rows.binary(Binary::kDiv, scale, 1, args.in(roles_.y_scale), 0, scale, 2 * padded_);
}

void IntegerEpilogue::finish(const KernelArgs& args, std::int32_t* sums, int64_t stride, Range rows,
                             Range columns) const {
  const int64_t corner = rows.begin * columns_ + columns.begin;
  if (output_ == DType::kInt32) {
    for (int64_t i = 0; i < rows.size(); ++i)
      std::copy_n(sums + i * stride, columns.size(),
                  args.out<std::int32_t>() + corner + i * columns_);
    return;
  }
  const float* scale = reinterpret_cast<const float*>(args.scratch) + columns.begin;
  IntegerRows block{rows.size(),
                    columns.size(),
                    sums,
                    stride,
                    reinterpret_cast<const std::int32_t*>(scale + 2 * padded_),
                    scale,
                    scale + padded_,
                    columns_};
  const ByteCode code = coding_(args);
  if (rounds_at_once_) {
    std::array bounds{static_cast<float>(-code.zero), static_cast<float>(255 - code.zero)};
    const auto level = [&](float value) {
      return std::fmin(std::fmax(value / code.scale, bounds[0]), bounds[1]);
    };
    if (activation_.kind == Unary::kClip) {
      // Bounds that cross give the upper one, and a negative scale turns them round.
      bounds = {level(std::min(activation_.alpha, activation_.beta)), level(activation_.beta)};
      if (code.scale < 0) std::swap(bounds[0], bounds[1]);
    }
    return kernels_->round_sums(block, code, bounds[0], bounds[1],
                                args.out<std::uint8_t>() + corner);
  }
  block.rows = 1;
  for (int64_t i = 0, at = corner; i < rows.size(); ++i, at += columns_, block.sums += stride) {
    float* y = output_ == DType::kFloat32 ? args.out() + at : reinterpret_cast<float*>(sums);
    kernels_->scale_sums(block, roles_.residual == kNone ? nullptr : args.in(roles_.residual) + at,
                         y);
    if (activation_.kind != Unary::kIdentity)
      row_kernels().unary(activation_, y, y, columns.size());
    if (output_ != DType::kFloat32)
      kernels_->quantize(y, code, args.out<std::uint8_t>() + at, columns.size());
  }
}

std::size_t ByteMatrix::packed_bytes() const {
  return round_up(round_up(depth, 2) * round_up(columns, integer_kernels().panel_width) * 2, 64);
}

void ByteMatrix::pack(std::int16_t* panels) const {
  const int64_t width = integer_kernels().panel_width;
  const int64_t even = round_up(depth, 2);
  const int flip = is_signed ? 0x80 : 0;
  if (even != depth || columns % width != 0)
    std::fill_n(panels, even * round_up(columns, width), 0);
  constexpr int64_t kBand = 64;  // Of depths, so that neither side leaves the cache.
  for (int64_t first = 0; first < depth; first += kBand) {
    for (int64_t j = 0; j < columns; ++j) {
      const int zero = (zeros ? zeros[j * zero_step] : 0) ^ flip;
      const std::uint8_t* from = data + j * column_stride;
      std::int16_t* to = panels + j / width * width * even + j % width * 2;
      for (int64_t k = first, end = std::min(first + kBand, depth); k < end; ++k)
        to[(k & ~1) * width + (k & 1)] =
            static_cast<std::int16_t>((from[k * depth_stride] ^ flip) - zero);
    }
  }
}

IntegerGemm::IntegerGemm(int64_t m, int64_t k, int64_t n, int threads)
    : plan_(m, ceil_div(k, 2), n, threads), depth_(k), stride_(round_up(k, 32) | 32) {
  for (int part = 0; part < parts(); ++part)
    width_ = std::max(width_, round_up(plan_.columns(part).size(), kernels_->panel_width));
  // A block's rows and sums share the level-2 cache, but too few rows would wait for the weights.
  constexpr int64_t kBlockBytes = 192 << 10;
  const int64_t most = std::clamp<int64_t>(kBlockBytes / (2 * stride_ + 4 * width_), 54, 120);
  const int64_t height = plan_.rows(parts() - 1).size();
  block_rows_ = round_up(ceil_div(height, ceil_div(height, most)), kernels_->tile_rows);
  // Very wide outputs are summed a stretch of columns at a time.
  width_ = std::min<int64_t>(width_, 512);
}

std::size_t IntegerGemm::part_bytes() const {
  return round_up(block_rows_ * (2 * stride_ + 4 * width_), 64);
}

void IntegerGemm::run(const KernelArgs& args, int part, std::byte* buffer, const Fetch& fetch,
                      const std::int16_t* panels, const IntegerEpilogue& epilogue,
                      int64_t first_row, int64_t first_column) const {
  const Range all = plan_.rows(part);
  const Range across = plan_.columns(part);
  auto* a = reinterpret_cast<std::int16_t*>(buffer);
  auto* sums = reinterpret_cast<std::int32_t*>(a + block_rows_ * stride_);
  const int64_t pairs = ceil_div(depth_, 2);
  for (int64_t i = all.begin; i < all.end; i += block_rows_) {
    const Range rows{i, std::min(i + block_rows_, all.end)};
    fetch(rows, a, stride_);  // What follows an odd depth meets a weight of 0.
    for (int64_t j = across.begin; j < across.end; j += width_) {
      const Range columns{j, std::min(j + width_, across.end)};
      const int64_t count = ceil_div(columns.size(), kernels_->panel_width);
      const int64_t next = columns.end < across.end ? columns.end : across.begin;
      kernels_->multiply({rows.size(), count, pairs, a, stride_, panels + j * 2 * pairs, sums,
                          panels + next * 2 * pairs});
      epilogue.finish(args, sums, count * kernels_->panel_width,
                      {first_row + rows.begin, first_row + rows.end},
                      {first_column + columns.begin, first_column + columns.end});
    }
  }
}

}  // namespace opscope
