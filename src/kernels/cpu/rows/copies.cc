// Layout changes, transposes and Concat.
#include <numeric>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/row_layouts.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// As RowKernels::transpose, for single bytes.
void transpose_bytes(const void* source, int64_t from_stride, void* destination, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  constexpr int64_t kRun = 256;  // So that what is written stays in the cache for all the rows.
  for (int64_t first = 0; first < columns; first += kRun) {
    for (int64_t i = 0; i < rows; ++i) {
      const char* from = static_cast<const char*>(source) + i * from_stride;
      char* to = static_cast<char*>(destination) + i;
      const int64_t end = std::min(first + kRun, columns);
#pragma GCC unroll 8
      for (int64_t j = first; j < end; ++j) to[j * to_stride] = from[j];
    }
  }
}

/// For elements of 1 or 4 bytes whose source is contiguous along `across`, and destination along
/// `along`.
Copy transposing_copy(int64_t size, const Shape& shape, const Strides& from, const Strides& to,
                      int across, int along) {
  constexpr int64_t kBand = 32;
  constexpr int64_t kMostColumns = 2048;  // So that an image of few channels is shared out too.
  Shape rest = shape;
  rest[across] = rest[along] = 1;
  const int64_t rows = shape[along];
  const int64_t columns = shape[across];
  const int64_t bands = ceil_div(rows, kBand);
  const int64_t width = round_up(ceil_div(columns, ceil_div(columns, kMostColumns)), 16);
  const int64_t tiles = bands * ceil_div(columns, width);
  return [=, planes = StridedLoop<2>(rest, {from, to}), from_stride = from[along],
          to_stride = to[across],
          transpose = size == 1 ? transpose_bytes : row_kernels().transpose](const void* source,
                                                                             void* destination) {
    const int64_t grain =
        ceil_div(kElementsPerThread, std::min(kBand, rows) * std::min(width, columns));
    parallel_for(planes.count() * tiles, grain, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item % bands * kBand;
        const int64_t column = item % tiles / bands * width;
        planes.for_rows(item / tiles, item / tiles + 1, [&](const auto& at, int64_t) {
          transpose(static_cast<const char*>(source) + size * (at[0] + row * from_stride + column),
                    from_stride,
                    static_cast<char*>(destination) + size * (at[1] + row + column * to_stride),
                    to_stride, std::min(kBand, rows - row), std::min(width, columns - column));
        });
      }
    });
  };
}

KernelOrReason prepare_copy(const KernelRequest& request) {
  Kernel kernel;
  kernel.input(0) = {.strides = request.strides(0), .any_alignment = true};
  kernel.output_strides = request.copy_strides;
  kernel.run = [copy = make_copy(request.dtype(0), request.shape(0), request.strides(0),
                                 request.copy_strides)](const KernelArgs& args) {
    copy(args.inputs[0], args.outputs[0]);
  };
  return kernel;
}

/// Where all the inputs lie as the output does, it is written from start to end, a row of each
/// input in turn. So each thread keeps to the part that its cache most likely holds.
std::function<void(const KernelArgs&)> interleaving(const Ints& row_bytes, int64_t rows) {
  const int64_t total = std::accumulate(row_bytes.begin(), row_bytes.end(), int64_t{0});
  return [=](const KernelArgs& args) {
    parallel_for(rows, ceil_div(2 * kElementsPerThread, total), [&](int64_t begin, int64_t end) {
      for (char* to = args.out<char>() + begin * total; begin < end; ++begin) {
        for (int i = 0; const int64_t bytes : row_bytes)
          to = std::copy_n(args.in<char>(i++) + begin * bytes, bytes, to);
      }
    });
  };
}

/// A cache that grows in place has its past in the output already.
Kernel append_to(const CacheFill* cache, const KernelRequest& request) {
  const int axis = request.axis();
  const Strides strides = row_major(request.output_shape());
  Kernel kernel;
  kernel.variant = "append";
  kernel.appends = true;
  kernel.input(1).strides = request.strides(1);
  kernel.run = [cache, step = strides[axis] * static_cast<int64_t>(size_of(request.dtype(0))),
                copy = make_copy(request.dtype(0), request.shape(1), request.strides(1), strides)](
                   const KernelArgs& args) {
    copy(args.inputs[1], args.out<char>() + cache->past * step);
  };
  return kernel;
}

KernelOrReason prepare_concat(const KernelRequest& request) {
  const int axis = request.axis();
  const CacheFill* cache = request.cache_of(request.output_shape()[axis]);
  if (cache && request.input_count() == 2) return append_to(cache, request);
  const Strides output = concat_strides(request);
  Kernel kernel;
  kernel.output_strides = output;
  std::vector<std::pair<Copy, int64_t>> copies;
  int64_t offset = 0;
  const std::vector<int> order = memory_order(request.output_shape(), output);
  Ints row_bytes;
  for (int i = 0; i < request.input_count(); ++i) {
    if (same_strides(request.shape(i), request.strides(i),
                     strides_in_order(request.shape(i), order)))
      row_bytes.push_back(request.shape(i)[axis] * output[axis] *
                          static_cast<int64_t>(size_of(request.dtype(0))));
    kernel.input(i).strides = request.strides(i);
    copies.emplace_back(make_copy(request.dtype(0), request.shape(i), request.strides(i), output),
                        offset);
    offset +=
        request.shape(i)[axis] * output[axis] * static_cast<int64_t>(size_of(request.dtype(0)));
  }
  // Fewer rows would not share out evenly, and shorter ones would be mostly calls.
  const int64_t rows = static_cast<int64_t>(byte_count(request.outputs[0])) / offset;
  if (row_bytes.size() == copies.size() && rows >= 16 && offset >= 32 * std::ssize(copies)) {
    kernel.run = interleaving(row_bytes, rows);
    return kernel;
  }
  kernel.run = [copies](const KernelArgs& args) {
    for (std::size_t i = 0; i < copies.size(); ++i) {
      copies[i].first(args.inputs[i], args.out<char>() + copies[i].second);
    }
  };
  return kernel;
}

}  // namespace

Copy make_copy(DType dtype, const Shape& shape, const Strides& from, const Strides& to) {
  const StridedCopy copy(size_of(dtype), shape, from, to);
  const StridedLoop<2>& loop = copy.loop();
  const auto size = static_cast<int64_t>(size_of(dtype));
  if ((size == 1 || size == 4) && loop.count() > 0 && loop.row().strides[0] > 1 &&
      loop.row().strides[1] == 1) {
    // In terms of the merged axes, which make the planes as large as they can be.
    Shape sizes{loop.row().size};
    std::array<Strides, 2> strides{Strides{loop.row().strides[0]}, Strides{1}};
    int across = 0;
    for (const auto& axis : loop.outer()) {
      if (axis.strides[0] == 1) across = rank_of(sizes);
      sizes.push_back(axis.size);
      for (const int k : {0, 1}) strides[k].push_back(axis.strides[k]);
    }
    if (across > 0) return transposing_copy(size, sizes, strides[0], strides[1], across, 0);
  }
  return [copy](const void* source, void* destination) {
    parallel_for(copy.loop().count(), 2 * kElementsPerThread,
                 [&](int64_t begin, int64_t end) { copy.part(source, destination, begin, end); });
  };
}

void add_copy_kernels(KernelRegistry& registry) {
  registry.add(fused::kCopy, "highway.copy", prepare_copy);
  registry.add("Concat", "highway.copy", prepare_concat);
}

}  // namespace opscope
