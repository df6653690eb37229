// The ops that a detector ends with: TopK, ArgMax, NonMaxSuppression and NonZero.
#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/ops/definitions.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/suppression.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

/// A value and its position as one integer, so that the best sorts first, and the earlier of
/// equals.
using Rank = std::uint64_t;

Rank rank_of_value(float value, int64_t position, bool largest) {
  const auto bits = std::bit_cast<std::uint32_t>(std::isnan(value) ? NAN : value + 0);
  const std::uint32_t rising = bits >> 31 ? ~bits : bits | 0x80000000U;
  return Rank{largest ? ~rising : rising} << 32 | static_cast<Rank>(position);
}

int64_t position_in(Rank rank) { return static_cast<std::uint32_t>(rank); }

KernelOrReason prepare_top_k(const KernelRequest& request) {
  if (auto reason = not_plain_float(request)) return *reason;
  const int axis = request.axis();
  const AxisSplit line = split_at(request.shape(0), axis);
  if (line.size > UINT32_MAX) return decline("needs an axis of under 2^32 elements");
  const int64_t lines = line.outer * line.inner;
  const auto workers = static_cast<int>(
      std::clamp<int64_t>(lines * line.size / 4096, 1, std::min<int64_t>(lines, request.threads)));
  Kernel kernel;
  kernel.scratch_bytes = workers * line.size * sizeof(Rank);
  kernel.run = [=, k = request.output_shape()[axis], largest = request.attrs().flag("largest"),
                has_indices = request.output_count > 1](const KernelArgs& args) {
    parallel_parts(workers, [&](int worker) {
      Rank* ranks = reinterpret_cast<Rank*>(args.scratch) + worker * line.size;
      for (int64_t l = lines * worker / workers; l < lines * (worker + 1) / workers; ++l) {
        const float* x = args.in(0) + l / line.inner * line.size * line.inner + l % line.inner;
        for (int64_t i = 0; i < line.size; ++i)
          ranks[i] = rank_of_value(x[i * line.inner], i, largest);
        if (64 * k < line.size) {
          std::partial_sort(ranks, ranks + k, ranks + line.size);
        } else {
          std::nth_element(ranks, ranks + k - 1, ranks + line.size);
          std::sort(ranks, ranks + k);
        }
        for (int64_t i = 0, to = l / line.inner * k * line.inner + l % line.inner; i < k;
             ++i, to += line.inner) {
          args.out()[to] = x[position_in(ranks[i]) * line.inner];
          if (has_indices) args.out<int64_t>(1)[to] = position_in(ranks[i]);
        }
      }
    });
  };
  return kernel;
}

/// As segmentation models end, with a row of classes for each pixel.
KernelOrReason prepare_extreme_byte(const KernelRequest& request) {
  if (!(only(request.dtype(0)) & kBytes)) return kNotItsKind;
  const AxisSplit line = split_at(request.shape(0), request.axis());
  if (line.inner != 1 || line.size == 0 || request.attrs().is_set("select_last_index"))
    return decline("needs the first index along the last axis");
  Kernel kernel;
  kernel.run = [line, flip = static_cast<std::uint8_t>(
                          (request.dtype(0) == DType::kInt8 ? 0x80 : 0) ^
                          (request.op == "ArgMin" ? 0xFF : 0))](const KernelArgs& args) {
    parallel_for(
        line.outer, ceil_div(kElementsPerThread, line.size), [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            const std::uint8_t* x = args.in<std::uint8_t>(0) + row * line.size;
            std::uint8_t best = 0;
#pragma omp simd reduction(max : best)
            for (int64_t i = 0; i < line.size; ++i) {
              const std::uint8_t level = x[i] ^ flip;
              best = level > best ? level : best;
            }
            args.out<int64_t>()[row] =
                static_cast<const std::uint8_t*>(std::memchr(x, best ^ flip, line.size)) - x;
          }
        });
  };
  return kernel;
}

/// The boxes kept so far, as a list for each edge, so that most are ruled out many at a time.
class KeptBoxes {
 public:
  int64_t size() const { return std::ssize(boxes_); }

  bool try_add(const Box& box, float threshold) {
    for (int64_t first = 0; first < size(); first += kGroup) {
      const Edges& edges = edges_[first / kGroup];
      int touches = threshold < 0 ? 1 : 0;
      for (int i = 0; i < kGroup; ++i) {
        touches |= int{edges[0][i] < box.high[0]} & int{edges[1][i] < box.high[1]} &
                   int{edges[2][i] > box.low[0]} & int{edges[3][i] > box.low[1]};
      }
      for (int64_t i = first; touches != 0 && i < std::min(first + kGroup, size()); ++i) {
        if (box.overlap(boxes_[i]) > threshold) return false;
      }
    }
    if (size() % kGroup == 0) edges_.emplace_back()[0].fill(INFINITY);
    for (const int i : {0, 1}) {
      edges_.back()[i][size() % kGroup] = box.low[i];
      edges_.back()[2 + i][size() % kGroup] = box.high[i];
    }
    boxes_.push_back(box);
    return true;
  }

 private:
  static constexpr int kGroup = 8;
  using Edges = std::array<std::array<float, kGroup>, 4>;

  std::vector<Box> boxes_;
  std::vector<Edges> edges_;
};

KernelOrReason prepare_suppression(const KernelRequest& request) {
  if (element_count(request.shape(1)) > UINT32_MAX) return decline("needs under 2^32 scores");
  Kernel kernel;
  kernel.run = [request](const KernelArgs& args) {
    const Suppression s(request, args);
    Ints selected;
    std::vector<Rank> heap;
    for (int64_t row = 0; row < s.batch * s.classes; ++row) {
      const float* scores = args.in(1) + row * s.boxes;
      heap.clear();
      for (int64_t i = 0; i < s.boxes; ++i) {
        if (s.counts(scores[i])) heap.push_back(rank_of_value(scores[i], i, true));
      }
      std::make_heap(heap.begin(), heap.end(), std::greater<>());
      for (KeptBoxes kept; !heap.empty() && kept.size() < s.most; heap.pop_back()) {
        std::pop_heap(heap.begin(), heap.end(), std::greater<>());
        const int64_t i = position_in(heap.back());
        if (kept.try_add(s.box(row / s.classes, i), s.iou_threshold))
          selected.insert(selected.end(), {row / s.classes, row % s.classes, i});
      }
    }
    args.host->set_output(0, Tensor::from({std::ssize(selected) / 3, 3}, selected));
  };
  return kernel;
}

KernelOrReason prepare_non_zero(const KernelRequest& request) {
  if (request.dtype(0) != DType::kBool) return decline("needs bool, got {}", request.dtype(0));
  Kernel kernel;
  kernel.scratch_bytes = element_count(request.shape(0)) * sizeof(int64_t);
  kernel.run = [shape = request.shape(0),
                count = element_count(request.shape(0))](const KernelArgs& args) {
    auto* flat = reinterpret_cast<int64_t*>(args.scratch);
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
      flat[found] = i;
      found += args.in<std::uint8_t>(0)[i] != 0 ? 1 : 0;
    }
    Tensor result(DType::kInt64, {rank_of(shape), found});
    auto* y = static_cast<int64_t*>(result.raw_data());
    for (int axis = rank_of(shape) - 1; axis > 0; --axis) {
      for (int64_t i = 0; i < found; ++i)
        y[axis * found + i] = std::exchange(flat[i], flat[i] / shape[axis]) % shape[axis];
    }
    std::copy_n(flat, shape.empty() ? 0 : found, y);
    args.host->set_output(0, std::move(result));
  };
  return kernel;
}

}  // namespace

void add_ranking_kernels(KernelRegistry& registry) {
  registry.add("TopK", "sorting.top_k", prepare_top_k);
  registry.add("ArgMax ArgMin", "strided.extreme", prepare_extreme_byte);
  registry.add("NonMaxSuppression", "sorting.suppression", prepare_suppression);
  registry.add("NonZero", "strided.non_zero", prepare_non_zero);
}

}  // namespace opscope
