// Convolution as a matrix product, with a row for each output pixel. The rows are gathered a block
// at a time, in the cache; those of a 1x1 convolution are the input itself.
#include <cstring>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/cpu_kernels.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Short runs are copied in whole blocks, and what spills over is overwritten by the next run.
constexpr int64_t kBlock = 8;

class GemmConv {
 public:
  GemmConv(const KernelRequest& request, const PlaneWindow& w, bool planar)
      : w_(w),
        epilogue_(request),
        depth_(w.channels * w.taps()),
        plan_(w.pixels(), depth_, w.filters, request.threads),
        planar_(planar),
        pixel_step_(planar ? 1 : w.channels),
        pointwise_(!planar && w.taps() == 1 && w.y.stride * w.x.stride == 1 &&
                   w.pixels() == w.batch * w.y.input * w.x.input) {
    const int64_t width = gemm_kernels().panel_width;
    packed_ = pack_filters(
        request, planar ? "filters by channel" : "filters by tap", packed_size(depth_, w.filters),
        [&](const float* panel, int64_t first, float* packed) {
          for (int64_t k = 0; k < depth_; ++k) {
            const int64_t row = planar ? k : k % w.taps() * w.channels + k / w.taps();
            std::copy_n(panel + k * width, width, packed + first * depth_ + row * width);
          }
        });
    const int64_t length = planar ? w.x.kernel : w.channels;
    for (int64_t k = 0, run = 0; k < depth_ && !pointwise_; ++run) {
      const int64_t dy = (planar ? run % w.y.kernel : run / w.x.kernel) * w.y.dilation;
      const int64_t dx = planar ? 0 : run % w.x.kernel * w.x.dilation;
      const int64_t plane = planar ? run / w.y.kernel * w.y.input * w.x.input : 0;
      // A run that crosses into the next block of depths is cut there.
      for (int64_t done = 0, piece = 0; done < length; done += piece, k += piece) {
        const int64_t at = k % plan_.block_depth();
        piece = std::min(length - done, plan_.block_depth() - at);
        if (at == 0) runs_.emplace_back();
        runs_.back().push_back({plane + (dy * w.x.input + dx) * pixel_step_ + done, at, piece, dy,
                                planar ? done : dx});
      }
    }
  }

  std::size_t scratch_bytes() const { return plan_.parts() * buffer_floats() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(plan_.parts(), [&](int part) {
      float* buffer = reinterpret_cast<float*>(args.scratch) + part * buffer_floats();
      const GemmOperands operands{
          reinterpret_cast<const float*>(packed_->get()) + plan_.columns(part).begin * depth_,
          args.out(),
          w_.filters,
          epilogue_.bias(args),
          epilogue_.residual(args),
          epilogue_.activation};
      const MatrixView input{args.in(0), w_.pixels(), depth_, depth_, 1};
      plan_.run(part, operands, [&](Range rows, Range depths) {
        if (pointwise_) return plan_.fetch(input.part(rows, depths), buffer);
        gather(args.in(0), rows, runs_[depths.begin / plan_.block_depth()], buffer);
        return Rows{buffer, plan_.buffer_stride()};
      });
    });
  }

 private:
  /// Elements that are next to each other both in the input and in a row.
  struct Run {
    int64_t from;  // From the window's first tap.
    int64_t to;
    int64_t length;
    int64_t dy;
    int64_t dx;
  };

  int64_t buffer_floats() const { return plan_.buffer_size() + 2 * kBlock; }

  void gather(const float* input, Range rows, const std::vector<Run>& runs, float* row) const {
    const int64_t image_size = w_.channels * w_.y.input * w_.x.input;
    const int64_t last_safe =
        w_.batch * image_size - runs.back().from - runs.back().length - kBlock;
    int64_t column = rows.begin % w_.x.output;
    int64_t line = rows.begin / w_.x.output;
    for (int64_t pixel = rows.begin; pixel < rows.end; ++line, column = 0) {
      const int64_t y = w_.y.origin(line % w_.y.output);
      const int64_t line_start = line / w_.y.output * image_size + y * w_.x.input * pixel_step_;
      for (; column < w_.x.output && pixel < rows.end;
           ++column, ++pixel, row += plan_.buffer_stride()) {
        const int64_t x = w_.x.origin(column);
        const int64_t origin = line_start + x * pixel_step_;
        if (!planar_ || !w_.y.covers(y) || !w_.x.covers(x) || origin > last_safe) {
          for (const Run& run : runs) gather_clipped(input, origin, y, x, run, row + run.to);
          continue;
        }
        for (const Run& run : runs) {
          const float* from = input + origin + run.from;
          float* to = row + run.to;
          for (int64_t i = 0, length = run.length; i < length; i += kBlock)
            std::memcpy(to + i, from + i, kBlock * sizeof(float));
        }
      }
    }
  }

  void gather_clipped(const float* input, int64_t origin, int64_t y, int64_t x, const Run& run,
                      float* to) const {
    const bool on_a_line = w_.y.holds(y + run.dy);
    if (planar_) {
      for (int64_t i = 0; i < run.length; ++i)
        to[i] = on_a_line && w_.x.holds(x + run.dx + i) ? input[origin + run.from + i] : 0;
    } else if (on_a_line && w_.x.holds(x + run.dx)) {
      std::memcpy(to, input + (origin + run.from), run.length * sizeof(float));
    } else {
      std::memset(to, 0, run.length * sizeof(float));
    }
  }

  PlaneWindow w_;
  ConvEpilogue epilogue_;
  int64_t depth_;
  GemmPlan plan_;
  bool planar_;  // The input is row-major, and runs go along its lines rather than its channels.
  int64_t pixel_step_;
  bool pointwise_;
  std::shared_ptr<const Memory> packed_;
  std::vector<std::vector<Run>> runs_;  // For each block of depths.
};

KernelOrReason prepare_gemm_conv(const KernelRequest& request) {
  if (auto reason = not_plane_window(request)) return *reason;
  if (request.attrs().integer("group", 1) != 1) return decline("needs one group");
  const PlaneWindow window(request, conv_window(request));
  // An image's few channels would make very short runs, after a change of layout.
  const bool planar = window.channels <= 4 && window.x.dilation == 1 &&
                      is_row_major(request.shape(0), request.strides(0));
  Kernel kernel = window_kernel(request);
  if (planar) kernel.input(0).strides.reset();
  const GemmConv conv(request, window, planar);
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.run = conv;
  return kernel;
}

}  // namespace

void add_gemm_conv_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "highway.conv", prepare_gemm_conv);
}

}  // namespace opscope
