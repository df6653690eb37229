// An 8-bit depthwise convolution by dot products. Four lines of the input are interleaved, so that
// one instruction takes a column of the window.
#include <cstring>

#include "kernels/cpu/integers/windows.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

/// Weights less their zero points, as QuadWindows has them. Those that need a ninth bit are dealt
/// out over several passes through the window.
std::vector<std::int32_t> weight_quads(const PlaneWindow& w, const ByteMatrix& filters,
                                       int64_t step) {
  const int64_t taps = ceil_div(w.y.kernel, 4) * w.x.kernel;
  std::vector<std::int32_t> quads((1 + taps) * step);
  for (int64_t c = 0; c < w.channels; ++c) {
    for (int64_t tap = 0; tap < w.taps(); ++tap) {
      const int64_t line = tap / w.x.kernel;
      int rest = (filters.data[c * filters.column_stride + tap] ^ (filters.is_signed ? 0x80 : 0)) -
                 filters.zero(c);
      quads[c] += rest;
      for (int64_t pass = 0; rest != 0; ++pass) {
        quads.resize(std::max<std::size_t>(quads.size(), (1 + (pass + 1) * taps) * step));
        const int part = std::clamp(rest, -128, 127);
        quads[(1 + pass * taps + line / 4 * w.x.kernel + tap % w.x.kernel) * step + c] |=
            (part & 0xFF) << line % 4 * 8;
        rest -= part;
      }
    }
  }
  return quads;
}

class QuadDepthwise {
 public:
  QuadDepthwise(const KernelRequest& request, const PlaneWindow& w, const IntegerProduct& roles)
      : w_(w),
        epilogue_(request, w.channels),
        coding_(request, request.dtype(0), kNone, roles.x_zero),
        workers_(workers_for(request, w)),
        weights_(IntegerFilters(request, roles)
                     .packed("depthwise quads", [&](const ByteMatrix& filters) {
                       return weight_quads(w, filters, weight_step_);
                     })) {
    for (int64_t pixel = 0; pixel < lines_ * w.x.output + kQuadPixels; ++pixel) {
      const int64_t line = pixel / w.x.output % lines_;
      pixel_at_.push_back(static_cast<std::int32_t>(line * planes_ * plane_ +
                                                    pixel % w.x.output * w.x.stride * w.channels));
    }
    for (int64_t tap = 0; tap < std::ssize(*weights_) / weight_step_ - 1; ++tap) {
      tap_at_.push_back(static_cast<std::int32_t>(tap / w.x.kernel % planes_ * plane_ +
                                                  tap % w.x.kernel * w.x.dilation * w.channels));
    }
  }

  std::size_t scratch_bytes() const { return epilogue_.terms_bytes() + workers_ * worker_bytes_; }

  void operator()(const KernelArgs& args) const {
    epilogue_.prepare(args);
    parallel_parts(workers_, [&](int worker) {
      run(args, piece(w_.batch * w_.y.output, 1, worker, workers_),
          reinterpret_cast<std::int32_t*>(args.scratch + epilogue_.terms_bytes() +
                                          worker * worker_bytes_));
    });
  }

 private:
  static constexpr int64_t kAtOnce = 2048;  // Quads, and sums, so that both stay in level 1.

  void run(const KernelArgs& args, Range all, std::int32_t* quads) const {
    const ByteCode code = coding_(args);
    std::int32_t* sums = quads + quad_room_;
    auto* padding = reinterpret_cast<Byte*>(sums + sum_room_);
    std::memset(padding, code.zero_byte(), inside_);
    const int64_t after = before_ + inside_;
    for (std::int32_t* plane = quads; plane < quads + lines_ * planes_ * plane_; plane += plane_) {
      std::memset(plane, code.zero ^ bytes_->flip, 4 * before_);
      std::memset(plane + after, code.zero ^ bytes_->flip, 4 * (plane_ - after));
    }
    for (int64_t line = all.begin; line < all.end; line += lines_) {
      const int64_t lines = std::min(lines_, all.end - line);
      for (int64_t i = 0; i < lines; ++i)
        interleave(args.in<Byte>(0), line + i, padding, code, quads + i * planes_ * plane_);
      for (int64_t done = 0, pixels = lines * w_.x.output; done < pixels; done += pixels_) {
        const int64_t count = std::min(pixels_, pixels - done);
        bytes_->weigh({quads, code.zero, w_.channels, count, &pixel_at_[done], std::ssize(tap_at_),
                       tap_at_.data(), weights_->data(), weight_step_, sums});
        const int64_t first = line * w_.x.output + done;
        epilogue_.finish(args, sums, w_.channels, {first, first + count}, {0, w_.channels});
      }
    }
  }

  /// The input under one line of the output.
  void interleave(const Byte* x, int64_t line, const Byte* padding, ByteCode code,
                  std::int32_t* quads) const {
    const int64_t image = line / w_.y.output;
    int64_t y = w_.y.origin(line - image * w_.y.output);
    for (int64_t tap = 0; tap < w_.y.kernel; quads += plane_) {
      std::array<const Byte*, 4> four{};
      for (const Byte*& each : four) {
        each = tap++ < w_.y.kernel && w_.y.holds(y)
                   ? x + (image * w_.y.input + y) * w_.x.input * w_.channels
                   : padding;
        y += w_.y.dilation;
      }
      bytes_->interleave(four.data(), code.flip ^ bytes_->flip, quads + before_, inside_);
    }
  }

  PlaneWindow w_;
  IntegerEpilogue epilogue_;
  ByteCoding coding_;
  int workers_;
  const ByteKernels* bytes_ = &byte_kernels();

  // An output line has a plane of quads for each four lines of its window.
  int64_t planes_ = ceil_div(w_.y.kernel, 4);
  int64_t plane_ = padded_size(w_.x) * w_.channels;
  int64_t before_ = std::min(w_.x.pad * w_.channels, plane_);
  int64_t inside_ = std::min(w_.x.input * w_.channels, plane_ - before_);
  int64_t lines_ = std::min(ceil_div(kAtOnce, planes_* plane_), w_.batch* w_.y.output);
  int64_t pixels_ = round_up(ceil_div(kAtOnce, w_.channels), kQuadPixels);
  int64_t quad_room_ = round_up(lines_ * planes_ * plane_ + 16, 16);
  int64_t sum_room_ = round_up(pixels_ * w_.channels + 16, 16);
  std::size_t worker_bytes_ = 4 * (quad_room_ + sum_room_) + round_up(inside_, 64);
  int64_t weight_step_ = round_up(w_.channels, 16);
  std::shared_ptr<const std::vector<std::int32_t>> weights_;
  std::vector<std::int32_t> pixel_at_;
  std::vector<std::int32_t> tap_at_;
};

}  // namespace

std::optional<std::string> plan_quad_depthwise(const KernelRequest& request, const PlaneWindow& w,
                                               const IntegerProduct& roles, Kernel& kernel) {
  if (!byte_kernels().has_dot) return "needs a dot product";
  if (padded_size(w.x) > (1 << 24) / w.channels) return "needs lines of at most 2^24 elements";
  const QuadDepthwise conv(request, w, roles);
  kernel.multiplies = DType::kInt8;
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.run = conv;
  return std::nullopt;
}

}  // namespace opscope
