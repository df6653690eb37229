#include "kernels/cpu/integers/product.h"

#include <cmath>
#include <cstring>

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
  return roles.factors == kNone ? std::nullopt : FixedPointStage::refusal(request, columns);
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
                      (activation_.kind == Unary::kIdentity || activation_.kind == Unary::kClip)),
      fixed_point_(roles_.factors == kNone ? nullptr
                                           : std::make_shared<FixedPointStage>(request, columns)) {}

void IntegerEpilogue::prepare(const KernelArgs& args) const {
  if (fixed_point_) return;
  auto* scale = reinterpret_cast<float*>(args.scratch);
  float* bias = scale + padded_;
  auto* whole_bias = reinterpret_cast<std::int32_t*>(bias + padded_);
  std::fill_n(args.scratch, terms_bytes(), std::byte{});
  const RowKernels& rows = *rows_;
  const float one = 1;
  const auto given = [&](int input) { return input == kNone ? &one : args.in(input); };
  rows.binary(Binary::kMul, given(roles_.x_scale), 0, given(roles_.w_scale), scale_step_, scale,
              columns_);
  if (roles_.bias != kNone) std::copy_n(args.in(roles_.bias), columns_, bias);
  if (roles_.whole_bias != kNone)
    std::copy_n(args.in<std::int32_t>(roles_.whole_bias), columns_, whole_bias);
  const ByteCode code = rounding(args).code = coding_(args);
  if (!rounds_at_once_) return;
  rows.binary(Binary::kDiv, scale, 1, args.in(roles_.y_scale), 0, scale, 2 * padded_);
  std::array bounds{static_cast<float>(-code.zero), static_cast<float>(255 - code.zero)};
  const auto level = [&](float value) {
    return std::fmin(std::fmax(value / code.scale, bounds[0]), bounds[1]);
  };
  if (activation_.kind == Unary::kClip) {
    // Bounds that cross give the upper one, and a negative scale turns them round.
    bounds = {level(std::min(activation_.alpha, activation_.beta)), level(activation_.beta)};
    if (code.scale < 0) std::swap(bounds[0], bounds[1]);
  }
  rounding(args).bounds = bounds;
}

void IntegerEpilogue::finish(const KernelArgs& args, std::int32_t* sums, int64_t stride, Range rows,
                             Range columns) const {
  if (fixed_point_)
    return fixed_point_->finish(args.out<std::uint8_t>(), sums, stride, rows, columns);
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
  const auto [code, bounds] = rounding(args);
  if (rounds_at_once_) {
    return kernels_->round_sums(block, code, bounds[0], bounds[1],
                                args.out<std::uint8_t>() + corner);
  }
  if (output_ == DType::kFloat32 && activation_.kind == Unary::kIdentity) {
    return kernels_->scale_sums(
        block, roles_.residual == kNone ? nullptr : args.in(roles_.residual) + corner,
        args.out() + corner);
  }
  block.rows = 1;
  for (int64_t i = 0, at = corner; i < rows.size(); ++i, at += columns_, block.sums += stride) {
    float* y = output_ == DType::kFloat32 ? args.out() + at : reinterpret_cast<float*>(sums);
    kernels_->scale_sums(block, roles_.residual == kNone ? nullptr : args.in(roles_.residual) + at,
                         y);
    if (activation_.kind != Unary::kIdentity) rows_->unary(activation_, y, y, columns.size());
    if (output_ != DType::kFloat32)
      kernels_->quantize(y, code, args.out<std::uint8_t>() + at, columns.size());
  }
}

void copy_for_product(const Runs& runs, ByteCode code, bool quads) {
  quads ? integer_kernels().flip(runs, code.flip ^ byte_kernels().flip)
        : integer_kernels().widen(runs, code);
}

IntegerGemm::IntegerGemm(int64_t m, int64_t k, int64_t n, int threads)
    : depth_(k), stride_(round_up(2 * k, 64) | 64) {
  const GemmPlan plan(m, ceil_div(k, 2), n, threads);
  for (int part = 0; part < plan.parts(); ++part) {
    shares_.emplace_back(plan.rows(part), plan.columns(part));
    width_ = std::max(width_, round_up(plan.columns(part).size(), bytes_->panel_width));
  }
  width_ = std::min<int64_t>(width_, 256);
  // A block's rows share the level-2 cache with the weights, but too few would wait for those.
  constexpr int64_t kBlockBytes = 256 << 10;
  const int64_t most = std::clamp<int64_t>(kBlockBytes / stride_, 54, 120);
  const int64_t height = shares_.back().first.size();
  block_rows_ = round_up(ceil_div(height, ceil_div(height, most)), bytes_->tile_rows);
  // Shallow products spend much of their time on the sums, so those stay in level 1.
  constexpr int64_t kShallow = 256;
  constexpr int64_t kSums = 4096;
  band_ = k > kShallow ? block_rows_
                       : std::min(round_up(kSums / width_, bytes_->tile_rows), block_rows_);
}

std::size_t IntegerGemm::part_bytes() const {
  return round_up(block_rows_ * (stride_ + 4) + 4 * band_ * width_, 64);
}

void IntegerGemm::run(const KernelArgs& args, int part, std::byte* buffer, const LeftMatrix& a,
                      const PackedBytes& b, const IntegerEpilogue& epilogue, int64_t first_row,
                      int64_t first_column) const {
  const auto& [all, across] = shares_[part];
  const bool quads = b.has_quads();
  const int flip = quads ? bytes_->flip : 0;
  const bool in_place = a.row_at || (quads && a.code.flip == flip && depth_ % 4 == 0);
  const int64_t panel = bytes_->panel_width;
  ByteBlock block{.depth = quads ? depth_ : 2 * depth_,
                  .a_stride = in_place ? a.stride
                              : quads  ? round_up(depth_, 64) | 64
                                       : stride_,
                  .a_zero = a.code.zero,
                  .word_at = a.word_at};
  auto* sums = reinterpret_cast<std::int32_t*>(buffer + block_rows_ * stride_);
  std::int32_t* totals = sums + band_ * width_;
  for (int64_t i = all.begin; i < all.end; i += block_rows_) {
    const int64_t count = std::min(block_rows_, all.end - i);
    // What follows an odd depth meets a weight of 0.
    if (!in_place)
      copy_for_product({a.data + i * a.stride, a.stride, buffer, block.a_stride, count, depth_},
                       a.code, quads);
    const auto choose_rows = [&](int64_t first, int64_t most) {
      block.rows = std::min(most, count - first);
      block.a = (in_place ? a.data + i * a.stride : reinterpret_cast<std::uint8_t*>(buffer)) +
                first * block.a_stride;
      block.row_at = a.row_at ? a.row_at + i + first : nullptr;
      block.a_totals = totals + first;
    };
    choose_rows(0, count);
    if (b.has_zeros()) bytes_->sum_rows(block, totals);
    for (int64_t left = across.begin; left < across.end; left += width_) {
      const int64_t right = std::min(left + width_, across.end);
      block.sums_stride = (right - left + bytes_->lanes - 1) & -bytes_->lanes;
      for (int64_t r = 0; r < count; r += band_) {
        choose_rows(r, band_);
        for (int64_t j = left; j < right; j += panel) {
          block.columns = std::min(panel, right - j);
          block.b = b.at(j);
          block.b_next = b.at(j + panel < across.end ? j + panel : across.begin).quads;
          block.sums = sums + (j - left);
          (quads ? bytes_->multiply : bytes_->multiply_pairs)(block);
        }
        epilogue.finish(args, sums, block.sums_stride,
                        {first_row + i + r, first_row + i + r + block.rows},
                        {first_column + left, first_column + right});
      }
    }
  }
}

}  // namespace opscope
