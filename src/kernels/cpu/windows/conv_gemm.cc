// Convolution as a matrix product, with a row for each output pixel. The rows are gathered a block
// at a time, in the cache; those of a 1x1 convolution are the input itself, and with few filters
// or long lines they are read through offsets from the lines.
#include <cstring>

#include "kernels/batch_norm.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "kernels/cpu/windows/line_gather.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// Short runs are copied in whole blocks, and what spills over is overwritten by the next run.
constexpr int64_t kBlock = 8;

/// Filters keep their 16 bits if that saves enough to pay for decoding them, or if they can be
/// multiplied so. An image's few channels are not worth rounding.
const WeightFormat& format_for(const KernelRequest& request, int64_t depth, bool planar) {
  constexpr int64_t kLeastKept = 1 << 17;
  const std::vector<Constant> sources = filter_sources(request);
  const WeightFormat& own = weight_format(sources[0]->dtype, request.factors, depth);
  const bool keeps = own.decode ? element_count(sources[0]->shape) >= kLeastKept : !planar;
  return keeps && !sources[1] ? own : plain_format(DType::kFloat32);
}

class GemmConv {
 public:
  GemmConv(const KernelRequest& request, const PlaneWindow& w, bool planar, int threads)
      : w_(w),
        epilogue_(request),
        depth_(w.channels * w.taps()),
        plan_(w.pixels(), depth_, w.filters, threads),
        planar_(planar),
        pixel_step_(planar ? 1 : w.channels),
        pointwise_(!planar && w.is_pointwise()),
        lines_(w, planar) {
    const int64_t width = gemm_kernels().panel_width;
    const WeightFormat& format = format_for(request, depth_, planar);
    if (format.encode) format_ = &format;
    const auto size = static_cast<int64_t>(size_of(format.dtype));
    packed_ =
        pack_filters(request, strf("{} filters by {}", format.name, planar ? "channel" : "tap"),
                     packed_size(depth_, w.filters) * size / 4,
                     [&](const float* panel, int64_t first, float* packed) {
                       std::vector<float> floats(format_ ? depth_ * width : 0);
                       float* to = format_ ? floats.data() : packed + first * depth_;
                       for (int64_t k = 0; k < depth_; ++k) {
                         const int64_t row = planar ? k : k % w.taps() * w.channels + k / w.taps();
                         std::copy_n(panel + k * width, width, to + row * width);
                       }
                       if (format_)
                         format.encode(to, packed + first * depth_ * size / 4, depth_ * width);
                     });
    if (!pointwise_ && !panels().rounds_activations() && lines_.suits()) {
      offsets_ = lines_.offsets();
      return;
    }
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

  Panels panels() const { return {packed_->get(), format_}; }
  std::size_t scratch_bytes() const { return plan_.parts() * buffer_floats() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(plan_.parts(), [&](int part) {
      const Range pixels = plan_.rows(part);
      compute(args, args.in(0), 0, pixels, plan_.columns(part),
              args.out() + pixels.begin * w_.filters,
              reinterpret_cast<float*>(args.scratch) + part * buffer_floats());
    });
  }

  void operator()(const KernelArgs& args, const LineBand& band) const {
    compute(args, band.x, band.x_first * w_.x.input,
            {band.lines.begin * w_.x.output, band.lines.end * w_.x.output}, {0, w_.filters}, band.y,
            band.scratch);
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

  int64_t buffer_floats() const {
    return offsets_.empty() ? plan_.buffer_size() + 2 * kBlock : lines_.buffer_floats();
  }

  /// `x` starts at input pixel `x_first`, and `y` at the first of `pixels`.
  void compute(const KernelArgs& args, const float* x, int64_t x_first, Range pixels, Range filters,
               float* y, float* buffer) const {
    const float* residual = epilogue_.residual(args);
    const GemmOperands operands{panels().from(filters.begin * depth_),
                                y,
                                w_.filters,
                                epilogue_.bias(args),
                                residual ? residual + pixels.begin * w_.filters : nullptr,
                                epilogue_.activation};
    if (!offsets_.empty()) return compute_by_lines(x, pixels, filters, operands, buffer);
    plan_.run({0, pixels.size()}, filters, operands, [&](Range rows, Range depths) {
      const int64_t first = pixels.begin - x_first;
      rows = {first + rows.begin, first + rows.end};
      if (pointwise_) return plan_.fetch(MatrixView{x, 0, 0, depth_, 1}.part(rows, depths), buffer);
      gather(x, rows, runs_[depths.begin / plan_.block_depth()], buffer);
      return Rows{buffer, plan_.buffer_stride()};
    });
  }

  void compute_by_lines(const float* x, Range pixels, Range filters, GemmOperands operands,
                        float* buffer) const {
    for (int64_t pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
      const int64_t column = pixel % w_.x.output;
      count = std::min({lines_.pixels(), w_.x.output - column, pixels.end - pixel});
      lines_.fill(x, pixel / w_.x.output, {column, column + count}, buffer);
      plan_.run({0, count}, filters, operands, [&](Range rows, Range depths) {
        return Rows{buffer + rows.begin * lines_.pixel_stride(), lines_.pixel_stride(),
                    offsets_.data() + depths.begin};
      });
      operands.c += count * w_.filters;
      if (operands.residual) operands.residual += count * w_.filters;
    }
  }

  void gather(const float* input, Range rows, const std::vector<Run>& runs, float* row) const {
    const int64_t image_size = w_.channels * w_.y.input * w_.x.input;
    const int64_t last_safe =
        w_.batch * image_size - runs.back().from - runs.back().length - kBlock;
    const PlaneWindow::Axis across = w_.x;  // A copy, which memcpy cannot be taken to change.
    int64_t column = rows.begin % w_.x.output;
    int64_t line = rows.begin / w_.x.output;
    for (int64_t pixel = rows.begin; pixel < rows.end; ++line, column = 0) {
      const int64_t y = w_.y.origin(line % w_.y.output);
      const int64_t line_start = line / w_.y.output * image_size + y * w_.x.input * pixel_step_;
      const bool whole_blocks = planar_ && w_.y.covers(y);
      for (; column < across.output && pixel < rows.end;
           ++column, ++pixel, row += plan_.buffer_stride()) {
        const int64_t x = across.origin(column);
        const int64_t origin = line_start + x * pixel_step_;
        if (!whole_blocks || !across.covers(x) || origin > last_safe) {
          for (const Run& run : runs) gather_clipped(input, origin, y, x, run, row + run.to);
          continue;
        }
        for (const Run& run : runs) {
          const float* from = input + origin + run.from;
          float* to = row + run.to;
          std::memcpy(to, from, kBlock * sizeof(float));
          for (int64_t i = kBlock, length = run.length; i < length; i += kBlock)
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
  LineGather lines_;
  std::vector<std::int32_t> offsets_;  // Empty unless it works through `lines_`.
  const WeightFormat* format_ = nullptr;
  std::shared_ptr<const Memory> packed_;
  std::vector<std::vector<Run>> runs_;  // For each block of depths.
};

KernelOrReason prepare_gemm_conv(const KernelRequest& request) {
  if (auto reason = not_plane_window(request)) return *reason;
  if (request.attrs().integer("group") != 1) return decline("needs one group");
  const PlaneWindow window(request, conv_window(request));
  const bool planar = reads_planes(request);
  Kernel kernel = window_kernel(request);
  if (planar) kernel.input(0).strides.reset();
  const GemmConv conv(request, window, planar, request.threads);
  if (conv.panels().rounds_activations()) kernel.multiplies = DType::kBFloat16;
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.run = conv;
  return kernel;
}

}  // namespace

LineConv gemm_conv_lines(const KernelRequest& request) {
  const GemmConv conv(request, {request, conv_window(request)}, reads_planes(request), 1);
  return {conv, static_cast<int64_t>(conv.scratch_bytes() / sizeof(float))};
}

void add_gemm_conv_kernels(KernelRegistry& registry) {
  registry.add(kConvOps, "highway.conv", prepare_gemm_conv);
}

}  // namespace opscope
