#include "graph/ops/sampling.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/definitions.h"
#include "graph/ops/quantized.h"
#include "kernels/indices.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

using Taps = std::vector<ResizeAxis::Tap>;

/// An integer takes the nearest value that it has.
void set_sample(const Elements& y, int64_t index, double value) {
  if (!is_float(y.dtype)) value = std::nearbyint(value);
  if (is_unsigned(y.dtype)) value = std::max(value, 0.0);
  if (only(y.dtype) & kQuantized)
    value = std::clamp(value, integer_range(y.dtype).first, integer_range(y.dtype).second);
  y.set(index, value);
}

/// The weighted sum over every choice of one tap along each axis, from `axis` on.
double sample(const Elements& x, int64_t outer, const std::vector<const Taps*>& taps,
              std::size_t axis = 0) {
  if (axis == taps.size()) return x.get(outer);
  const int64_t size = x.shape[x.shape.size() - taps.size() + axis];
  double sum = 0;
  for (const auto& [input, weight] : *taps[axis])
    sum += weight * sample(x, outer * size + input, taps, axis + 1);
  return sum;
}

std::vector<const Taps*> pointers_to(const std::vector<Taps>& taps) {
  std::vector<const Taps*> each(taps.size());
  for (std::size_t i = 0; i < taps.size(); ++i) each[i] = &taps[i];
  return each;
}

/// Copies the element, if the taps just pick one, so that a 64-bit integer stays exact.
bool copy_if_picked(const ReferenceCall& call, int64_t to, int64_t from,
                    const std::vector<const Taps*>& taps) {
  const Shape& shape = call.op.shape(0);
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    if (taps[axis]->size() != 1 || taps[axis]->front().weight != 1) return false;
    from = from * shape[shape.size() - taps.size() + axis] + taps[axis]->front().input;
  }
  call.out().copy(to, call.in(0), from);
  return true;
}

void run_resize(const ReferenceCall& call) {
  const Elements y = call.out();
  const std::vector<ResizeAxis> axes = resize_axes(call.op);
  const AttributeReader attrs = resize_attrs(call.op);
  const double outside = attrs.real("extrapolation_value");
  // ONNX Runtime's plain linear mode drops an integer's fraction.
  const bool truncates =
      !is_float(y.dtype) && attrs.text("mode") != "cubic" && !attrs.flag("antialias");
  Ints position(y.shape.size());
  std::vector<Taps> same(y.shape.size(), {{0, 1}});
  std::vector<const Taps*> taps(y.shape.size());
  for (int64_t i = 0, count = y.count(); i < count; ++i, advance(position, y.shape)) {
    for (std::size_t axis = 0; axis < taps.size(); ++axis) {
      same[axis][0].input = position[axis];
      taps[axis] = &same[axis];
    }
    for (const ResizeAxis& each : axes) taps[each.axis] = &each.taps[position[each.axis]];
    if (copy_if_picked(call, i, 0, taps)) continue;
    const bool inside =
        std::none_of(taps.begin(), taps.end(), [](const Taps* list) { return list->empty(); });
    const double value = inside ? sample(call.in(0), 0, taps) : outside;
    // A whole number may have come out a rounding error short.
    set_sample(y, i, truncates ? std::trunc(value * (1 + 1e-12)) : value);
  }
}

/// The two neighbours of `x`, as far as they exist.
Taps linear_taps(double x, int64_t size) {
  Taps taps;
  for (const double at : {std::floor(x), std::floor(x) + 1}) {
    if (at >= 0 && at < static_cast<double>(size))
      taps.push_back({static_cast<int64_t>(at), 1 - std::abs(x - at)});
  }
  return taps;
}

class GridAxis {
 public:
  explicit GridAxis(const AttributeReader& attrs)
      : mode_(
            attrs.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) %
            3),
        padding_(attrs.choice("padding_mode", {"zeros", "border", "reflection"})),
        margin_(attrs.flag("align_corners") ? 0 : 0.5) {}

  Taps taps(double normalized, int64_t size) const {
    const auto last = static_cast<double>(size - 1);
    const double x = (normalized + 1) / 2 * (last + 2 * margin_) - margin_;
    if (mode_ == 0) return linear_taps(padded(x, last), size);
    Taps list;
    const auto add = [&](double at, double weight) {
      if (at >= 0 && at <= last) list.push_back({std::llround(at), weight});
    };
    if (mode_ == 1) add(padded(nearest(static_cast<float>(normalized), size), last), 1);
    for (int i = -1; mode_ == 2 && i <= 2; ++i) {
      const double at = std::floor(x) + i;
      add(padded(at, last), cubic_weight(std::abs(x - at), -0.75));
    }
    return list;
  }

 private:
  /// In float32, so that a tie goes the way that it does in ONNX Runtime and PyTorch.
  double nearest(float normalized, int64_t size) const {
    const auto length = static_cast<float>(size);
    return std::nearbyint(margin_ == 0 ? (normalized + 1) / 2 * (length - 1)
                                       : ((normalized + 1) * length - 1) / 2);
  }

  double padded(double x, double last) const {
    const double span = last + 2 * margin_;
    if (padding_ == 2 && span > 0)
      x = span - std::abs(std::fmod(std::abs(x + margin_), 2 * span) - span) - margin_;
    return padding_ == 0 ? x : std::clamp(x, 0.0, last);
  }

  int mode_;
  int padding_;
  double margin_;
};

void run_grid_sample(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const GridAxis sampler(call.attrs());
  const int rank = rank_of(x.shape) - 2;
  const int64_t points = product(call.out().shape, 2, rank + 2);
  std::vector<Taps> taps(rank);
  const std::vector<const Taps*> each = pointers_to(taps);
  for (int64_t point = 0; point < x.shape[0] * points; ++point) {
    for (int axis = 0; axis < rank; ++axis)  // The grid lists the innermost axis first.
      taps[axis] = sampler.taps(call.in(1).get((point + 1) * rank - 1 - axis), x.shape[2 + axis]);
    for (int64_t c = 0; c < x.shape[1]; ++c) {
      const int64_t plane = point / points * x.shape[1] + c;
      const int64_t to = plane * points + point % points;
      if (!copy_if_picked(call, to, plane, each))
        set_sample(call.out(), to, sample(x, plane, each));
    }
  }
}

/// For each bin along one axis of a region, the taps of each of its samples.
std::vector<std::vector<Taps>> region_taps(const ReferenceCall& call, int64_t region, int axis) {
  const AttributeReader attrs = call.attrs();
  const bool shifts = call.op.opset >= 16 && attrs.choice("coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"}) == 0;
  // In float32, like ONNX Runtime, since the number of samples jumps at whole sizes of a bin.
  const auto edge = [&](int which) {
    const auto given = static_cast<float>(call.in(1).get(4 * region + 2 * which + 1 - axis));
    return given * attrs.real("spatial_scale") - (shifts ? 0.5F : 0);
  };
  const int64_t size = call.op.shape(0)[2 + axis];
  std::vector<std::vector<Taps>> bins(call.out().shape[2 + axis]);
  const float bin = (shifts ? edge(1) - edge(0) : std::max(edge(1) - edge(0), 1.F)) /
                    static_cast<float>(bins.size());
  const int64_t ratio = attrs.integer("sampling_ratio");
  const double count = ratio > 0 ? static_cast<double>(ratio) : std::ceil(bin);
  if (!(count < 0x1p16))
    throw invalid("region {} has {} samples in a bin; expected a finite region", region, count);
  for (int64_t i = 0; i < std::ssize(bins); ++i) {
    for (int s = 0; s < count; ++s) {
      const double x = edge(0) + static_cast<float>(i) * bin +
                       (static_cast<float>(s) + 0.5F) * bin / static_cast<float>(count);
      const bool inside = x >= -1 && x <= static_cast<double>(size);
      bins[i].push_back(
          inside ? linear_taps(std::clamp(x, 0.0, static_cast<double>(size - 1)), size) : Taps{});
    }
  }
  return bins;
}

// ONNX's maximum is over the weighted neighbours, and not over the interpolated values.
double pool_bin(const Elements& x, int64_t plane, const std::vector<Taps>& down,
                const std::vector<Taps>& across, bool averages) {
  double sum = 0;
  double largest = -INFINITY;
  for (const Taps& rows : down) {
    for (const Taps& columns : across) {
      if (rows.size() * columns.size() < 4) largest = std::max(largest, 0.0);
      for (const auto& row : rows) {
        for (const auto& column : columns) {
          const double term = row.weight * column.weight *
                              x.get((plane * x.shape[2] + row.input) * x.shape[3] + column.input);
          sum += term;
          largest = std::max(largest, term);
        }
      }
    }
  }
  const auto count = static_cast<double>(down.size() * across.size());
  return count == 0 ? 0 : averages ? sum / count : largest;
}

void run_roi_align(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const bool averages = call.attrs().choice("mode", {"avg", "max"}) == 0;
  for (int64_t region = 0, next = 0; region < call.op.shape(1)[0]; ++region) {
    const int64_t image = checked_index(call.in(2).get<int64_t>(region), x.shape[0]);
    const auto rows = region_taps(call, region, 0);
    const auto columns = region_taps(call, region, 1);
    for (int64_t plane = image * x.shape[1]; plane < (image + 1) * x.shape[1]; ++plane) {
      for (const auto& down : rows) {
        for (const auto& across : columns)
          call.out().set(next++, pool_bin(x, plane, down, across, averages));
      }
    }
  }
}

/// The elements from `first` up to `second` that a bin of MaxRoiPool covers along one axis. As in
/// Caffe, where the op is from, the corners are rounded and the edges are worked out in float32.
std::pair<int64_t, int64_t> bin_range(const ReferenceCall& call, int64_t region, int axis,
                                      int64_t bin) {
  const auto corner = [&](int which) {
    const auto given = static_cast<float>(call.in(1).get(5 * region + 2 + 2 * which - axis));
    if (!std::isfinite(given)) throw invalid("region {}: expected finite corners", region);
    return std::round(given * call.attrs().real("spatial_scale"));
  };
  const float step =
      std::max(corner(1) - corner(0) + 1, 1.F) / static_cast<float>(call.out().shape[2 + axis]);
  const auto inside = [&](float offset) {
    const auto size = static_cast<double>(call.op.shape(0)[2 + axis]);
    return static_cast<int64_t>(std::fmin(std::fmax(corner(0) + offset, 0), size));
  };
  return {inside(std::floor(static_cast<float>(bin) * step)),
          inside(std::ceil(static_cast<float>(bin + 1) * step))};
}

void run_roi_pool(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const Elements y = call.out();
  Ints at(4);
  for (int64_t i = 0, count = y.count(); i < count; ++i, advance(at, y.shape)) {
    const int64_t image = checked_index(call.in(1).get<int64_t>(5 * at[0]), x.shape[0]);
    const auto [top, bottom] = bin_range(call, at[0], 0, at[2]);
    const auto [left, right] = bin_range(call, at[0], 1, at[3]);
    double largest = top < bottom && left < right ? -INFINITY : 0;
    for (int64_t row = top; row < bottom; ++row) {
      const int64_t first = ((image * x.shape[1] + at[1]) * x.shape[2] + row) * x.shape[3];
      for (int64_t column = left; column < right; ++column)
        largest = std::max(largest, x.get(first + column), sorts_before<double>);
    }
    y.set(i, largest);
  }
}

void run_deform_conv(const ReferenceCall& call) {
  const Window w = conv_window(call.op);
  const Elements x = call.in(0);
  const std::vector<double> weights = call.in(1).all();
  const int64_t filters = call.op.shape(1)[0];
  const int64_t per_group = filters / call.attrs().integer("group");
  const int64_t shifts = call.attrs().integer("offset_group");
  const int64_t points = element_count(w.output);
  const int64_t taps = element_count(w.kernel);
  const int64_t depth = call.op.shape(1)[1] * taps;
  std::vector<double> patch(x.shape[1] * taps);
  std::vector<Taps> around(w.rank());
  const std::vector<const Taps*> each = pointers_to(around);
  for (int64_t point = 0; point < x.shape[0] * points; ++point) {
    const int64_t image = point / points;
    const Shape output = position_of(point % points, w.output);
    for (int64_t i = 0; i < std::ssize(patch); ++i) {
      const Shape kernel = position_of(i % taps, w.kernel);
      const int64_t shift = (image * shifts + i / taps / (x.shape[1] / shifts)) * taps + i % taps;
      for (int axis = 0; axis < w.rank(); ++axis) {
        const int64_t at =
            output[axis] * w.strides[axis] + kernel[axis] * w.dilations[axis] - w.pads_begin[axis];
        const double offset = call.in(2).get((shift * w.rank() + axis) * points + point % points);
        around[axis] = linear_taps(static_cast<double>(at) + offset, w.input[axis]);
      }
      patch[i] = sample(x, image * x.shape[1] + i / taps, each) *
                 (call.op.has(4) ? call.in(4).get(shift * points + point % points) : 1);
    }
    for (int64_t f = 0; f < filters; ++f) {
      double sum = call.op.has(3) ? call.in(3).get(f) : 0;
      for (int64_t i = 0; i < depth; ++i)
        sum += weights[f * depth + i] * patch[f / per_group * depth + i];
      call.out().set((image * filters + f) * points + point % points, sum);
    }
  }
}

}  // namespace

void add_sampling_references(ReferenceKernels& kernels) {
  kernels["Resize"] = kernels["Upsample"] = run_resize;
  kernels["GridSample"] = run_grid_sample;
  kernels["RoiAlign"] = run_roi_align;
  kernels["MaxRoiPool"] = run_roi_pool;
  kernels["DeformConv"] = run_deform_conv;
}

}  // namespace opscope
