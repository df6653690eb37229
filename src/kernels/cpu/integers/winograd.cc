// 3x3 convolution of 8-bit tensors by Winograd's tiles of 2x2. With the filters' transform doubled
// along each axis, every value is a whole number of 16 bits, and the result is exactly 4 times the
// direct sum. Sums on the way may wrap, which cancels out.
#include "kernels/cpu/integers/windows.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

constexpr int64_t kPoints = 16;
constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 255 * 255);

/// Three rows of `count`, `from_step` apart, become four, `to_step` apart.
void mix_filters(const std::int16_t* from, int64_t from_step, std::int16_t* to, int64_t to_step,
                 int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const int a = from[i];
    const int b = from[i + from_step];
    const int c = from[i + 2 * from_step];
    to[i] = static_cast<std::int16_t>(2 * a);
    to[i + to_step] = static_cast<std::int16_t>(a + b + c);
    to[i + 2 * to_step] = static_cast<std::int16_t>(a - b + c);
    to[i + 3 * to_step] = static_cast<std::int16_t>(2 * c);
  }
}

/// Each point's matrix as the micro-kernel's panels, `point_size` apart.
Memory pack_points(const ByteMatrix& filters, int64_t point_size) {
  const int64_t channels = filters.depth / 9;
  const int64_t width = byte_kernels().panel_width;
  const int64_t panel = round_up(channels, 2) * width;
  Memory memory = allocate(kPoints * point_size * sizeof(std::int16_t));
  auto* packed = reinterpret_cast<std::int16_t*>(memory.get());
  parallel_for(ceil_div(filters.columns, width), 1, [&](int64_t begin, int64_t end) {
    std::vector<std::int16_t> taps;
    std::vector<std::int16_t> lines(12 * panel);  // Mixed along each line, but not yet across them.
    for (int64_t i = begin; i < end; ++i) {
      ByteMatrix tap = filters.part({i * width, std::min((i + 1) * width, filters.columns)});
      tap.depth = channels;
      taps.assign(9 * panel, 0);
      for (int64_t k = 0; k < 9; ++k, tap.data += channels)
        pack_pairs(tap, width, &taps[k * panel]);
      for (int64_t y = 0; y < 3; ++y)
        mix_filters(&taps[3 * y * panel], panel, &lines[4 * y * panel], panel, panel);
      for (int64_t x = 0; x < 4; ++x)
        mix_filters(&lines[x * panel], 4 * panel, packed + x * point_size + i * panel,
                    4 * point_size, panel);
    }
  });
  return memory;
}

/// The window of 4x4 whose "pixels" are the tiles.
PlaneWindow tiling_of(PlaneWindow w) {
  for (PlaneWindow::Axis* axis : {&w.y, &w.x}) {
    axis->kernel = 4;
    axis->stride = 2;
    axis->output = ceil_div(axis->output, 2);
  }
  return w;
}

class IntegerWinograd {
 public:
  IntegerWinograd(const KernelRequest& request, const PlaneWindow& w, const IntegerProduct& roles)
      : w_(w),
        tiling_(tiling_of(w)),
        epilogue_(request, w.filters),
        coding_(request, request.dtype(0), kNone, roles.x_zero),
        // The odd cache line keeps the points from all falling into the same cache sets.
        weight_point_((round_up(w.channels, 2) * round_up(w.filters, bytes_->panel_width)) | 32),
        packed_(
            IntegerFilters(request, roles).packed("winograd pairs", [&](const ByteMatrix& matrix) {
              return pack_points(matrix, weight_point_);
            })) {
    // With few tiles the threads share the filters out, and each transform the input.
    constexpr int64_t kMostTiles = 54;
    const int64_t tiles = tiling_.pixels();
    const int64_t panels = ceil_div(w.filters, bytes_->panel_width);
    if (tiles <= kMostTiles) filter_parts_ = std::min<int64_t>(request.threads, panels);
    tile_parts_ = std::clamp<int64_t>(tiles / 6, 1, request.threads / filter_parts_);
    blocks_ = round_up(ceil_div(tiles, kMostTiles), tile_parts_);
    block_tiles_ = ceil_div(tiles, blocks_);
    input_row_ = round_up(w.channels, 32) | 32;
    input_point_ = (block_tiles_ * input_row_) | 32;
    output_point_ = (round_up(block_tiles_, bytes_->tile_rows) * kColumns) | 16;
  }

  std::size_t scratch_bytes() const { return shared_bytes() + workers() * worker_bytes(); }

  void operator()(const KernelArgs& args) const {
    epilogue_.prepare(args);
    auto* padding = reinterpret_cast<std::uint8_t*>(args.scratch + epilogue_.terms_bytes());
    std::fill_n(padding, w_.channels, coding_(args).zero_byte());
    parallel_parts(workers(), [&](int worker) {
      const Range blocks = piece(blocks_, 1, worker / filter_parts_, tile_parts_);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        run_block(args, padding, piece(tiling_.pixels(), 1, block, blocks_),
                  piece(w_.filters, bytes_->panel_width, worker % filter_parts_, filter_parts_),
                  args.scratch + shared_bytes() + worker * worker_bytes());
      }
    });
  }

 private:
  static constexpr int64_t kColumns = 64;  // At a time, so that the points' sums stay in the cache.

  int workers() const { return static_cast<int>(tile_parts_ * filter_parts_); }
  std::size_t shared_bytes() const { return epilogue_.terms_bytes() + round_up(w_.channels, 64); }
  std::size_t worker_bytes() const {
    return kPoints * (2 * input_point_ + 4 * output_point_) + 4 * (4 * block_tiles_ * kColumns);
  }

  void run_block(const KernelArgs& args, const std::uint8_t* padding, Range tiles, Range filters,
                 std::byte* buffer) const {
    auto* inputs = reinterpret_cast<std::int16_t*>(buffer);
    auto* outputs = reinterpret_cast<std::int32_t*>(inputs + kPoints * input_point_);
    const ByteCode code = coding_(args);
    std::int16_t* next = inputs;
    for_each_window(tiling_, args.in<std::uint8_t>(0), tiles, padding,
                    [&](const std::uint8_t* const* taps) {
                      kernels_->to_points(taps, code, std::exchange(next, next + input_row_),
                                          input_point_, w_.channels);
                    });
    const int64_t pairs = ceil_div(w_.channels, 2);
    const auto weights = [&](int64_t point, int64_t filter) {
      return reinterpret_cast<const std::int8_t*>(packed_->get()) + 2 * point * weight_point_ +
             filter * 4 * pairs;
    };
    const int64_t panel = bytes_->panel_width;
    for (int64_t first = filters.begin; first < filters.end; first += kColumns) {
      const Range columns{first, std::min(first + kColumns, filters.end)};
      const int64_t after = columns.end < filters.end ? columns.end : filters.begin;
      for (int64_t point = 0; point < kPoints; ++point) {
        for (int64_t j = first; j < columns.end; j += panel) {
          const std::int8_t* next_point =
              point + 1 < kPoints ? weights(point + 1, first) : weights(0, after);
          bytes_->multiply_pairs(
              {.rows = tiles.size(),
               .columns = std::min(panel, columns.end - j),
               .depth = 4 * pairs,
               .a = reinterpret_cast<const std::uint8_t*>(inputs + point * input_point_),
               .a_stride = 2 * input_row_,
               .b = {weights(point, j)},
               .b_next = j + panel < columns.end ? weights(point, j + panel) : next_point,
               .sums = outputs + point * output_point_ + (j - first),
               .sums_stride = round_up(columns.size(), bytes_->lanes)});
        }
      }
      finish(args, tiles, columns, outputs);
    }
  }

  /// A stretch of tiles side by side at a time, because its two lines are each a range of pixels.
  void finish(const KernelArgs& args, Range tiles, Range columns, std::int32_t* points) const {
    const int64_t width = round_up(columns.size(), bytes_->lanes);
    std::int32_t* sums = points + kPoints * output_point_;
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      const int64_t x = tile % tiling_.x.output * 2;
      const int64_t y = tile / tiling_.x.output % tiling_.y.output * 2;
      const int64_t image = tile / tiling_.x.output / tiling_.y.output;
      count = std::min(tiling_.x.output - x / 2, tiles.end - tile);
      for (int64_t i = 0; i < count; ++i) {
        kernels_->from_points(points + (tile - tiles.begin + i) * width, output_point_,
                              sums + 2 * i * width, 2 * count * width, width);
      }
      for (int64_t line = 0; line < 2 && y + line < w_.y.output; ++line) {
        const int64_t pixel = (image * w_.y.output + y + line) * w_.x.output + x;
        epilogue_.finish(args, sums + line * 2 * count * width, width,
                         {pixel, pixel + std::min(2 * count, w_.x.output - x)}, columns);
      }
    }
  }

  const IntegerKernels* kernels_ = &integer_kernels();
  const ByteKernels* bytes_ = &byte_kernels();
  PlaneWindow w_;
  PlaneWindow tiling_;
  IntegerEpilogue epilogue_;
  ByteCoding coding_;
  int64_t weight_point_;
  std::shared_ptr<const Memory> packed_;
  int64_t tile_parts_ = 1;
  int64_t filter_parts_ = 1;
  int64_t blocks_ = 1;
  int64_t block_tiles_ = 0;
  // In a worker's scratch, the elements from one tile to the next, and from one point to the next.
  int64_t input_row_ = 0;
  int64_t input_point_ = 0;
  int64_t output_point_ = 0;
};

}  // namespace

std::optional<std::string> plan_integer_winograd(const KernelRequest& request, const PlaneWindow& w,
                                                 const IntegerProduct& roles, Kernel& kernel) {
  const auto suits = [](const PlaneWindow::Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!suits(w.y) || !suits(w.x) || request.attrs().integer("group") != 1) return kNotItsKind;
  if (!request.chosen && byte_kernels().has_dot) return kNotItsKind;  // Bytes are twice as quick.
  if (w.channels < 16 || w.channels > kMostChannels)
    return strf("needs 16 to {} channels", kMostChannels);
  constexpr int64_t kLeastTiles = 9;  // With fewer, fetching the larger filters takes longer.
  const int64_t tiles = tiling_of(w).pixels();
  const double share = static_cast<double>(kPoints * tiles) / static_cast<double>(9 * w.pixels());
  if (!request.chosen && (tiles < kLeastTiles || share > 0.7))
    return "another kernel needs less work at this size";
  const IntegerWinograd conv(request, w, roles);
  kernel.scratch_bytes = conv.scratch_bytes();
  kernel.flop_share = share;
  kernel.multiplies = DType::kInt8;
  kernel.run = conv;
  return std::nullopt;
}

}  // namespace opscope
