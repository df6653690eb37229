#include "kernels/cpu/windows/line_gather.h"

namespace opscope {
namespace {

constexpr int64_t kLeastStretch = 24;
constexpr int64_t kMostStretch = 240;
constexpr int64_t kGatheredFloats = 48 * 1024;  // As a block of rows has, in the level-2 cache.

}  // namespace

LineGather::LineGather(const PlaneWindow& w, bool planar)
    : w_(w), planes_(planar ? w.channels : 1), pixel_step_(planar ? 1 : w.channels) {
  const int64_t most = std::clamp(kGatheredFloats / (w.y.kernel * w.x.stride * w.channels),
                                  2 * kLeastStretch, kMostStretch);
  pixels_ = round_up(ceil_div(w.x.output, ceil_div(w.x.output, most)), gemm_kernels().tile_rows);
  line_floats_ = round_up(span(pixels_) * pixel_step_, 16) | 16;
}

bool LineGather::suits() const {
  constexpr int64_t kFewFilters = 64;
  const bool long_lines = w_.x.output >= kMostStretch / 2;
  return w_.x.output >= kLeastStretch && (w_.filters <= kFewFilters || planes_ > 1 || long_lines) &&
         span(pixels_) < pixels_ * w_.x.kernel && buffer_floats() <= 8 * kGatheredFloats;
}

std::vector<std::int32_t> LineGather::offsets() const {
  std::vector<std::int32_t> all;
  for (int64_t line = 0; line < planes_ * w_.y.kernel; ++line) {
    for (int64_t tap = 0; tap < w_.x.kernel; ++tap) {
      for (int64_t c = 0; c < pixel_step_; ++c) {
        all.push_back(
            static_cast<std::int32_t>(line * line_floats_ + tap * w_.x.dilation * pixel_step_ + c));
      }
    }
  }
  return all;
}

void LineGather::fill(const float* input, int64_t line, Range columns, float* buffer) const {
  const int64_t first = w_.x.origin(columns.begin);
  const int64_t length = span(columns.size());
  const int64_t before = std::clamp<int64_t>(-first, 0, length);
  const int64_t inside = std::clamp<int64_t>(w_.x.input - first, before, length) - before;
  for (int64_t plane = 0; plane < planes_; ++plane) {
    for (int64_t tap = 0; tap < w_.y.kernel; ++tap, buffer += line_floats_) {
      const int64_t y = w_.y.origin(line % w_.y.output) + tap * w_.y.dilation;
      float* next = std::fill_n(buffer, before * pixel_step_, 0.F);
      if (w_.y.holds(y) && inside > 0) {
        const int64_t from = ((line / w_.y.output * planes_ + plane) * w_.y.input + y) * w_.x.input;
        next =
            std::copy_n(input + (from + first + before) * pixel_step_, inside * pixel_step_, next);
      }
      std::fill(next, buffer + length * pixel_step_, 0.F);
    }
  }
}

}  // namespace opscope
