// An 8-bit convolution as a matrix product for each group. Its rows are never written out: the
// micro-kernel reads each window where it lies, in a padded copy of the input.
#include <cstring>

#include "kernels/cpu/integers/windows.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

using Byte = std::uint8_t;

/// A window is runs of bytes: a line of taps where those touch, and else one tap. Each run is read
/// in whole quads, whose further levels meet weights of 0.
struct WindowRuns {
  WindowRuns(const PlaneWindow& w, int64_t groups)
      : taps(w.x.dilation == 1 && groups == 1 ? w.x.kernel : 1),
        length(taps * w.channels / groups),
        padded(w.is_pointwise() ? length : round_up(length, 4)),
        count(w.taps() / taps) {}

  PackedBytes pack(ByteMatrix filters) const {
    if (padded == length) return PackedBytes(filters);
    std::vector<Byte> spaced;
    for (int64_t j = 0; j < filters.columns; ++j) {
      for (int64_t run = 0; run < count; ++run) {
        const Byte* first = filters.data + j * filters.column_stride + run * length;
        spaced.insert(spaced.end(), first, first + length);
        spaced.insert(spaced.end(), padded - length,
                      filters.zeros ? filters.zeros[j * filters.zero_step] : 0);
      }
    }
    filters.data = spaced.data();
    filters.column_stride = filters.depth = count * padded;
    return PackedBytes(filters);
  }

  int64_t taps;
  int64_t length;
  int64_t padded;
  int64_t count;
};

/// The input as the micro-kernel for quads, or for pairs, reads it.
class PaddedImage {
 public:
  PaddedImage(const PlaneWindow& w, const WindowRuns& runs, bool quads)
      : w_(w), size_(quads ? 1 : 2), pixel_(size_ * w.channels), line_(pixel_ * padded_size(w.x)) {
    for (int64_t line = 0; line < w.batch * w.y.output; ++line) {
      const int64_t y = line / w.y.output * padded_size(w.y) + line % w.y.output * w.y.stride;
      for (int64_t x = 0; x < w.x.output; ++x)
        row_at_.push_back(static_cast<std::int32_t>(y * line_ + x * w.x.stride * pixel_));
    }
    for (int64_t tap = 0; tap < w.taps(); tap += runs.taps) {
      const int64_t start =
          tap / w.x.kernel * w.y.dilation * line_ + tap % w.x.kernel * w.x.dilation * pixel_;
      for (int64_t at = 0; at < size_ * runs.padded; at += 4)
        word_at_.push_back(static_cast<std::int32_t>(start + at));
    }
  }

  int64_t lines() const { return w_.batch * padded_size(w_.y); }
  std::size_t bytes() const { return lines() * line_ + kHostAlignment; }

  void write(const Byte* x, ByteCode code, bool quads, Range some, std::byte* image) const {
    const int64_t height = padded_size(w_.y);
    const int64_t before = std::min(w_.x.pad * pixel_, line_);
    const int64_t levels = std::min(w_.x.input * pixel_, line_ - before) / size_;
    const int zero = quads ? code.zero ^ byte_kernels().flip : 0;
    std::memset(image + some.begin * line_, zero, some.size() * line_);
    for (int64_t n = some.begin / height; levels > 0 && n * height < some.end; ++n) {
      const int64_t top = n * height + w_.y.pad;
      const int64_t first = std::max(top, some.begin);
      const int64_t end = std::min({top + w_.y.input, (n + 1) * height, some.end});
      const int64_t step = w_.x.input * w_.channels;
      if (first >= end) continue;
      copy_for_product({x + (n * w_.y.input + first - top) * step, step,
                        image + first * line_ + before, line_, end - first, levels},
                       code, quads);
    }
  }

  LeftMatrix rows(ByteCode code, const std::byte* image, int64_t channel) const {
    return {code, reinterpret_cast<const Byte*>(image) + size_ * channel, 0, row_at_.data(),
            word_at_.data()};
  }

 private:
  PlaneWindow w_;
  int64_t size_;  // These three are in bytes.
  int64_t pixel_;
  int64_t line_;
  std::vector<std::int32_t> row_at_;
  std::vector<std::int32_t> word_at_;
};

double padded_elements(const PlaneWindow& w) {
  return static_cast<double>(w.channels) * static_cast<double>(padded_size(w.y)) *
         static_cast<double>(padded_size(w.x));
}

/// An equal share of the batch, whose copy stays in the cache.
PlaneWindow at_a_time(PlaneWindow w) {
  if (w.is_pointwise()) return w;
  const int64_t all = w.batch;
  w.batch = std::clamp<int64_t>(static_cast<int64_t>(0x1p20 / padded_elements(w)), 1, all);
  while (all % w.batch != 0) --w.batch;
  return w;
}

}  // namespace

std::optional<std::string> plan_integer_dense(const KernelRequest& request, const PlaneWindow& all,
                                              const IntegerProduct& roles, Kernel& kernel) {
  const PlaneWindow w = at_a_time(all);
  const int64_t groups = request.attrs().integer("group");
  const int64_t channels = w.channels / groups;
  const int64_t filters = w.filters / groups;
  if (!w.is_pointwise() && static_cast<double>(w.batch) * padded_elements(w) >= 0x1p30)
    return "needs a padded image of under 2^30 elements";
  const WindowRuns runs(w, groups);
  const IntegerEpilogue epilogue(request, w.filters);
  const IntegerGemm gemm(w.pixels(), runs.count * runs.padded, filters, request.threads);
  const auto packed =
      IntegerFilters(request, roles)
          .packed(
              strf("by tap in {} groups, runs of {}", groups, runs.padded),
              [&](const ByteMatrix& matrix) {
                std::vector<PackedBytes> each;
                each.reserve(groups);
                for (int64_t group = 0; group < groups; ++group)
                  each.push_back(runs.pack(matrix.part({group * filters, (group + 1) * filters})));
                return each;
              });
  std::array<std::shared_ptr<const PaddedImage>, 2>
      images;  // For the groups of pairs, and of quads.
  std::array<std::size_t, 2> image_at{};
  kernel.multiplies = DType::kInt8;
  kernel.scratch_bytes = epilogue.terms_bytes() + gemm.parts() * gemm.part_bytes();
  for (const PackedBytes& b : *packed) {
    const int form = b.has_quads() ? 1 : 0;
    if (w.is_pointwise() || images[form]) continue;
    images[form] = std::make_shared<PaddedImage>(w, runs, b.has_quads());
    image_at[form] = kernel.scratch_bytes;
    kernel.scratch_bytes += images[form]->bytes();
  }
  kernel.run = [=, coding = ByteCoding(request, request.dtype(0), kNone, roles.x_zero)](
                   const KernelArgs& args) {
    epilogue.prepare(args);
    const ByteCode code = coding(args);
    for (int64_t image = 0; image < all.batch; image += w.batch) {
      const Byte* x = args.in<Byte>(0) + image * w.y.input * w.x.input * w.channels;
      for (const int form : {0, 1}) {
        if (!images[form]) continue;
        parallel_parts(gemm.parts(), [&](int part) {
          images[form]->write(x, code, form == 1,
                              piece(images[form]->lines(), 1, part, gemm.parts()),
                              args.scratch + image_at[form]);
        });
      }
      parallel_parts(gemm.parts(), [&](int part) {
        for (int64_t group = 0; group < groups; ++group) {
          const int form = (*packed)[group].has_quads() ? 1 : 0;
          gemm.run(args, part, args.scratch + epilogue.terms_bytes() + part * gemm.part_bytes(),
                   images[form]
                       ? images[form]->rows(code, args.scratch + image_at[form], group * channels)
                       : LeftMatrix{code, x + group * channels, w.channels},
                   (*packed)[group], epilogue, image * w.y.output * w.x.output, group * filters);
        }
      });
    }
  };
  return std::nullopt;
}

}  // namespace opscope
