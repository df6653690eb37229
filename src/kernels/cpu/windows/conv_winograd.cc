// 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016). The image is cut into
// tiles of 4x4 or 2x2 outputs. After a transform, each of a tile's 36 or 16 points needs one matrix
// product over the channels, which is 4 or 2.25 times less arithmetic than the direct way.
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/windows/conv.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

int64_t points_of(int size) { return (size + 2) * (size + 2); }

int64_t tile_count(const PlaneWindow& w, int size) {
  return w.batch * ceil_div(w.y.output, size) * ceil_div(w.x.output, size);
}

/// In multiply-adds for each pair of channels. A size of 0 is the direct way. Transformed filters
/// are larger, and fetching one from memory takes as long as using it on about this many rows.
double estimated_cost(const PlaneWindow& w, int size) {
  constexpr double kRowsPerFetch = 14;
  constexpr double kTransformCost = 40;  // Of one point of one channel, in multiply-adds.
  if (size == 0) return 9 * std::max(static_cast<double>(w.pixels()), kRowsPerFetch);
  const auto tiles = static_cast<double>(tile_count(w, size));
  const double transforms = kTransformCost / static_cast<double>(w.channels) +
                            kTransformCost / static_cast<double>(w.filters);
  return static_cast<double>(points_of(size)) *
         (std::max(tiles, kRowsPerFetch) + tiles * transforms);
}

class WinogradConv {
 public:
  WinogradConv(const KernelRequest& request, const PlaneWindow& w, int size)
      : w_(w),
        epilogue_(request),
        size_(size),
        transforms_(&winograd_kernels(size)),
        tiles_(tile_count(w, size)) {
    const int64_t width = gemm_->panel_width;
    const int64_t point_size = packed_size(w.channels, w.filters);
    packed_ = pack_filters(request, strf("winograd {}", size), points_of(size) * point_size,
                           [&](const float* panel, int64_t first, float* packed) {
                             transforms_->filters(panel, w.channels, width,
                                                  packed + first * w.channels, point_size);
                           });
    // A block of tiles is large enough to pay for fetching the filters, and no larger. Threads that
    // cannot each have one share the filters out instead, and each transform the input.
    constexpr int64_t kLeastTiles = 18;
    constexpr int64_t kMostTiles = 36;
    const int64_t panels = ceil_div(w.filters, width);
    int64_t tile_parts = std::clamp<int64_t>(tiles_ / kLeastTiles, 1, request.threads);
    while (request.threads % tile_parts != 0 && tiles_ < request.threads * kLeastTiles)
      --tile_parts;
    filter_parts_ = std::min(request.threads / tile_parts, panels);
    blocks_ = round_up(ceil_div(tiles_, kMostTiles), tile_parts);
    workers_ = static_cast<int>(tile_parts * filter_parts_);
    // The odd cache line keeps the points from all falling into the same cache sets.
    const int64_t block_tiles = ceil_div(tiles_, blocks_);
    input_row_ = round_up(w.channels, 16) | 16;
    output_row_ = ceil_div(panels, filter_parts_) * width;
    input_point_ = (block_tiles * input_row_) | 16;
    output_point_ = round_up(block_tiles * output_row_, 16) | 16;
  }

  std::size_t scratch_bytes() const { return workers_ * worker_floats() * sizeof(float); }

  void operator()(const KernelArgs& args) const {
    parallel_parts(workers_, [&](int worker) {
      const int64_t tile_parts = workers_ / filter_parts_;
      const Range blocks = piece(blocks_, 1, worker / filter_parts_, tile_parts);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        run_block(args, piece(tiles_, 1, block, blocks_),
                  piece(w_.filters, gemm_->panel_width, worker % filter_parts_, filter_parts_),
                  reinterpret_cast<float*>(args.scratch) + worker * worker_floats());
      }
    });
  }

 private:
  int64_t worker_floats() const { return points_of(size_) * (input_point_ + output_point_); }

  /// The image, and the top left output pixel, of a tile.
  std::array<int64_t, 3> place_of(int64_t tile) const {
    const int64_t across = ceil_div(w_.x.output, size_);
    const int64_t down = ceil_div(w_.y.output, size_);
    return {tile / across / down, tile / across % down * size_, tile % across * size_};
  }

  void run_block(const KernelArgs& args, Range tiles, Range filters, float* inputs) const {
    float* outputs = inputs + points_of(size_) * input_point_;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto [image, y, x] = place_of(tile);
      const Plane plane{w_.y.input, w_.x.input, w_.channels, y - w_.y.pad, x - w_.x.pad};
      transforms_->input(args.in(0) + image * plane.size(), plane,
                         inputs + (tile - tiles.begin) * input_row_, input_point_);
    }
    const int64_t point_size = packed_size(w_.channels, w_.filters);
    const float* weights =
        reinterpret_cast<const float*>(packed_->get()) + filters.begin * w_.channels;
    for (int64_t point = 0; point < points_of(size_); ++point, weights += point_size) {
      gemm_->multiply({.m = tiles.size(),
                       .n = std::min(round_up(filters.size(), 16), output_row_),
                       .k = w_.channels,
                       .a = inputs + point * input_point_,
                       .a_stride = input_row_,
                       .b = weights,
                       .panel_stride = w_.channels * gemm_->panel_width,
                       .b_next = point + 1 < points_of(size_) ? weights + point_size : nullptr,
                       .c = outputs + point * output_point_,
                       .c_stride = output_row_});
    }
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto [image, y, x] = place_of(tile);
      const Plane plane{w_.y.output, w_.x.output, w_.filters, y, x};
      const int64_t start = image * plane.size() + filters.begin;
      const float* bias = epilogue_.bias(args);
      const float* residual = epilogue_.residual(args);
      transforms_->output(
          outputs + (tile - tiles.begin) * output_row_, output_point_, plane,
          {args.out() + start, filters.size(), bias ? bias + filters.begin : nullptr,
           residual ? residual + start : nullptr, epilogue_.activation});
    }
  }

  PlaneWindow w_;
  ConvEpilogue epilogue_;
  int size_;
  const GemmKernels* gemm_ = &gemm_kernels();
  const WinogradKernels* transforms_;
  std::shared_ptr<const Memory> packed_;
  int64_t tiles_;
  int64_t blocks_ = 1;
  int64_t filter_parts_ = 1;
  int workers_ = 1;
  // In a worker's scratch, the floats from one tile to the next, and from one point to the next.
  int64_t input_row_ = 0;
  int64_t output_row_ = 0;
  int64_t input_point_ = 0;
  int64_t output_point_ = 0;
};

KernelOrReason prepare_winograd(const KernelRequest& request, int size) {
  if (auto reason = not_plane_window(request)) return *reason;
  const PlaneWindow w(request, conv_window(request));
  const auto suits = [](const PlaneWindow::Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!suits(w.y) || !suits(w.x) || request.attrs().integer("group") != 1) return kNotItsKind;
  if (!request.chosen &&
      estimated_cost(w, size) > std::min(estimated_cost(w, 0), estimated_cost(w, 6 - size))) {
    return decline("another kernel needs less work at this size");
  }
  if (!request.chosen && request.factors != DType::kFloat32 && gemm_kernels().multiply_pairs)
    return decline("another kernel multiplies in bf16");
  Kernel kernel = window_kernel(request);
  const WinogradConv conv(request, w, size);
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.flop_share = static_cast<double>(points_of(size) * tile_count(w, size)) /
                      static_cast<double>(9 * w.pixels());
  kernel.run = conv;
  return kernel;
}

}  // namespace

void add_winograd_kernels(KernelRegistry& registry) {
  for (const int size : {4, 2}) {
    registry.add(kConvOps, strf("highway.winograd{}", size),
                 [size](const KernelRequest& request) { return prepare_winograd(request, size); });
  }
}

}  // namespace opscope
