// Ops that read a tensor between its elements.
#include "graph/ops/sampling.h"

#include <cmath>

#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

struct Scaling {
  int64_t input = 0;
  int64_t output = 0;
  double scale = 1;
  double roi_begin = 0;
  double roi_end = 1;
};

enum Mapping { kHalfPixel, kSymmetric, kPyTorch, kCorners, kAsymmetric, kCrop, kForNearest };
enum Mode { kNearest, kLinear, kCubic };

/// Upsample, and Resize in opset 10, have scales as their second input and fewer attributes.
bool is_old(const OpContext& op) { return op.opset < 11 || lower_case(op.node->op) == "upsample"; }

Mapping mapping_of(const OpContext& op) {
  if (is_old(op)) return kAsymmetric;
  return static_cast<Mapping>(resize_attrs(op).choice(
      "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
}

Mode mode_of(const OpContext& op) {
  if (resize_attrs(op).text("mode") == "bilinear") return kLinear;
  return static_cast<Mode>(resize_attrs(op).choice("mode", {"nearest", "linear", "cubic"}));
}

int rounding_of(const OpContext& op) {
  return resize_attrs(op).choice("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

std::vector<Scaling> scalings(const OpContext& op) {
  std::vector<Scaling> all;
  for (const int64_t size : op.shape(0)) all.push_back({size, size});
  const Ints axes = resize_attrs(op).integers_or("axes", axes_from(0, op.rank(0)));
  axis_mask(axes, op.rank(0));
  const auto listed = [&](std::size_t i) -> Scaling& {
    return all[normalize_axis(axes[i], op.rank(0))];
  };
  std::vector<double> scales = resize_attrs(op).reals("scales");
  if (const int input = is_old(op) ? 1 : 2; op.has(input)) scales = op.reals(input);
  const Ints sizes = op.has(3) ? op.ints(3) : Ints{};
  if (scales.size() + sizes.size() != axes.size() || (!scales.empty() && !sizes.empty())) {
    throw invalid("expected {} scales or as many sizes, found {} and {}", axes.size(),
                  scales.size(), sizes.size());
  }
  for (std::size_t i = 0; i < sizes.size(); ++i)
    scales.push_back(static_cast<double>(sizes[i]) /
                     static_cast<double>(std::max<int64_t>(listed(i).input, 1)));
  const int policy =
      resize_attrs(op).choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy > 0 && !sizes.empty()) {
    const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
    scales.assign(scales.size(), double{policy == 1 ? *least : *most});
  }
  const std::vector<double> roi =
      mapping_of(op) == kCrop && op.has(1) ? op.reals(1) : std::vector<double>();
  if (!roi.empty() && roi.size() != 2 * axes.size())
    throw invalid("expected {} values in roi, found {}", 2 * axes.size(), roi.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Scaling& each = listed(i);
    each.scale = scales[i];
    const double exact = each.scale * static_cast<double>(each.input);
    if (!(each.scale >= 0 && exact < 0x1p48))
      throw invalid("expected a positive scale or size for axis {}", axes[i]);
    // A float32 product, so that 10 times 0.7 is 7.
    each.output =
        sizes.empty()
            ? static_cast<int64_t>(each.input < 1 << 20 ? static_cast<float>(exact) : exact)
        : policy == 0
            ? sizes[i]
            : std::llround(static_cast<float>(each.scale) * static_cast<float>(each.input));
    if (each.input == 0 && each.output > 0)
      throw invalid("axis {} is empty; expected elements to resize", axes[i]);
    if (roi.empty()) continue;
    each.roi_begin = roi[i];
    each.roi_end = roi[i + axes.size()];
  }
  return all;
}

/// Where in the input an output position lies, worked out in this precision.
template <class Real>
Real source_of(const Scaling& s, Mapping mapping, int64_t position) {
  constexpr Real kHalf = 0.5;
  const auto x = static_cast<Real>(position);
  const auto scale = static_cast<Real>(s.scale);
  const auto input = static_cast<Real>(s.input);
  const auto output = static_cast<Real>(s.output);
  const Real centre = (x + kHalf) / scale;
  switch (mapping) {
    case kHalfPixel: return centre - kHalf;
    case kSymmetric:
      return static_cast<Real>(input / 2 * (1 - output / (scale * input)) + (x + 0.5) / scale -
                               0.5);
    case kPyTorch: return s.output > 1 ? centre - kHalf : 0;
    case kCorners: return s.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case kAsymmetric: return x / scale;
    case kForNearest: return centre;
    case kCrop: break;
  }
  const auto begin = static_cast<Real>(s.roi_begin);
  const auto end = static_cast<Real>(s.roi_end);
  return s.output > 1 ? begin * (input - 1) + x * (end - begin) * (input - 1) / (output - 1)
                      : (begin + end) / 2 * (input - 1);
}

class Sampler {
 public:
  Sampler(const OpContext& op, const Scaling& scaling)
      : s_(scaling),
        mapping_(mapping_of(op)),
        mode_(mode_of(op)),
        rounding_(!is_old(op)    ? rounding_of(op)
                  : s_.scale < 1 ? 3
                                 : 2),
        spread_(resize_attrs(op).flag("antialias") ? std::min(s_.scale, 1.0) : 1),
        a_(resize_attrs(op).real("cubic_coeff_a")),
        excludes_(resize_attrs(op).flag("exclude_outside")) {}

  std::vector<ResizeAxis::Tap> taps(int64_t position) const {
    double x = source_of<double>(s_, mapping_, position);
    // Where the result jumps, float32 decides, as in ONNX Runtime: a scale of 0.2 is a little more
    // than a fifth, but takes every fifth element. Beyond 2^22 it no longer holds the quarters.
    const double coarse =
        std::max(s_.input, s_.output) > 1 << 22 ? x : source_of<float>(s_, mapping_, position);
    if (mapping_ == kCrop && !(coarse >= 0 && coarse <= static_cast<double>(s_.input - 1)))
      return {};
    if (mode_ == kNearest) {
      constexpr double kTie = 1e-6;  // How near a half ONNX Runtime takes for one.
      const std::array nearest{std::ceil(coarse - 0.5 - kTie), std::floor(coarse + 0.5 + kTie),
                               std::floor(coarse), std::ceil(coarse)};
      return {{inside(static_cast<int64_t>(nearest[rounding_])), 1}};
    }
    // An element that is hit must not take a trace of its neighbour, which may be infinite.
    if (std::abs(x - std::round(x)) < 1e-9) x = std::round(x);
    const double reach = (mode_ == kLinear ? 1 : 2) / spread_;
    std::vector<ResizeAxis::Tap> list;
    double total = 0;
    for (auto at = static_cast<int64_t>(std::ceil(x - reach)); static_cast<double>(at) <= x + reach;
         ++at) {
      const double distance = std::abs(static_cast<double>(at) - x) * spread_;
      const double weight =
          mode_ == kLinear ? std::max(1 - distance, 0.0) : cubic_weight(distance, a_);
      if (weight == 0 || (excludes_ && at != inside(at))) continue;
      if (list.empty() || list.back().input != inside(at)) list.push_back({inside(at), 0});
      list.back().weight += weight;
      total += weight;
    }
    for (ResizeAxis::Tap& tap : list) tap.weight /= total;
    return list;
  }

 private:
  int64_t inside(int64_t at) const { return std::clamp<int64_t>(at, 0, s_.input - 1); }

  Scaling s_;
  Mapping mapping_;
  Mode mode_;
  int rounding_;
  double spread_;
  double a_;
  bool excludes_;
};

Shapes resize_shapes(const OpContext& op) {
  mode_of(op);
  rounding_of(op);
  Shape shape;
  for (const Scaling& each : scalings(op)) shape.push_back(each.output);
  return {shape};
}

Shapes grid_sample_shapes(const OpContext& op) {
  op.expect_rank(0, 3);
  op.expect_rank(1, op.rank(0), op.rank(0));
  Shape shape = op.shape(1);
  shape.front() = op.shape(0)[0];
  shape.back() = op.rank(0) - 2;
  op.expect_shape(1, shape);
  if (product(op.shape(0), 2, op.rank(0)) == 0)
    throw invalid("expected elements to sample, found none");
  shape.pop_back();
  shape.insert(shape.begin() + 1, op.shape(0)[1]);
  return {shape};
}

Parts affine_grid(Composite& c) {
  const Ints size = c.op.ints(1);
  const int rank = rank_of(size) - 2;
  if (rank < 2 || rank > 3) throw invalid("expected 4 or 5 sizes, found {}", size);
  c.op.expect_shape(0, {size[0], rank, rank + 1});
  const Part theta = c.in(0);
  Shape shape(size.begin() + 2, size.end());
  shape.push_back(1);
  Parts coordinates;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const auto count = static_cast<double>(shape[axis]);
    const double step = !c.attrs().flag("align_corners") ? 2 / count
                        : count > 1                      ? 2 / (count - 1)
                                                         : 0;
    const Part index = c.cast(c.range(shape[axis], {shape[axis]}), DType::kFloat64);
    const Part line = c.with("Mul", c.with("Sub", index, (count - 1) / 2), step);
    coordinates.push_back(
        c("Expand", {c.along(c.cast(line, theta.dtype), axis, rank + 1), c.ints(shape)}));
  }
  coordinates.push_back(c.filled(shape, 1, theta.dtype));
  const Part points = c.reshape(c.concat(coordinates, -1), {element_count(shape), rank + 1});
  shape.back() = rank;
  shape.insert(shape.begin(), size[0]);
  return {c.reshape(c("MatMul", {points, c.transpose(theta, {0, 2, 1})}), shape)};
}

Shapes roi_align_shapes(const OpContext& op) {
  op.expect_rank(0, 4, 4);
  op.expect_rank(2, 1, 1);
  op.expect_shape(1, {op.shape(2)[0], 4});
  if (product(op.shape(0), 2, 4) == 0) throw invalid("expected elements to sample, found none");
  return {{op.shape(2)[0], op.shape(0)[1], op.attrs().integer("output_height"),
           op.attrs().integer("output_width")}};
}

Shapes roi_pool_shapes(const OpContext& op) {
  op.expect_rank(0, 4, 4);
  op.expect_rank(1, 2, 2);
  op.expect_shape(1, {op.shape(1)[0], 5});
  const Ints bins = op.attrs().integers("pooled_shape");
  if (bins.size() != 2) throw invalid("attribute 'pooled_shape': expected 2 sizes, found {}", bins);
  return {{op.shape(1)[0], op.shape(0)[1], bins[0], bins[1]}};
}

}  // namespace

AttributeReader resize_attrs(const OpContext& op) {
  static const Op& resize = *find_op("", "Resize");
  return resize.attrs_of(*op.node);
}

double cubic_weight(double x, double a) {
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

std::vector<ResizeAxis> resize_axes(const OpContext& op) {
  const std::vector<Scaling> all = scalings(op);
  std::vector<ResizeAxis> changed;
  // As in ONNX Runtime, a tensor that keeps its shape is copied, even at a scale such as 1.1.
  const bool crops = mapping_of(op) == kCrop;
  const auto keeps_size = [](const Scaling& each) { return each.output == each.input; };
  if (!crops && std::all_of(all.begin(), all.end(), keeps_size)) return changed;
  for (int axis = 0; axis < op.rank(0); ++axis) {
    if (!crops && all[axis].scale == 1) continue;
    const Sampler sampler(op, all[axis]);
    ResizeAxis next{axis, {}};
    bool same = all[axis].output == all[axis].input;
    for (int64_t i = 0; i < all[axis].output; ++i) {
      next.taps.push_back(sampler.taps(i));
      same = same && next.taps[i].size() == 1 && next.taps[i][0].input == i;
    }
    if (!same) changed.push_back(std::move(next));
  }
  return changed;
}

void define_sampling_ops(OpDefs& ops) {
  const auto add = adder(ops, kAnyType);
  add("Resize", "X:T roi?!:float scales?!:float32 sizes?!:int64 -> Y:T",
      "antialias:int=0 axes?:ints coordinate_transformation_mode:string=half_pixel "
      "cubic_coeff_a:float=-0.75 "
      "exclude_outside:int=0 extrapolation_value:float=0 keep_aspect_ratio_policy:string=stretch "
      "mode:string=nearest nearest_mode:string=round_prefer_floor",
      resize_shapes);
  add("Upsample", "X:T scales?!:float32 -> Y:T", "mode:string=nearest scales?:floats",
      resize_shapes);
  add("GridSample", "X:T grid:float -> Y:T",
      "align_corners:int=0 mode:string=linear padding_mode:string=zeros", grid_sample_shapes);
  add("AffineGrid", "theta:T size!:int64 -> grid:T", "align_corners:int=0", affine_grid).types =
      kFloats;
  add("RoiAlign", "X:T rois:T batch_indices:int64 -> Y:T",
      "coordinate_transformation_mode:string=half_pixel  mode:string=avg output_height:int=1 "
      "output_width:int=1 "
      "sampling_ratio:int=0 spatial_scale:float=1",
      roi_align_shapes)
      .types = kFloats;
  add("MaxRoiPool", "X:T rois:T -> Y:T", "pooled_shape:ints spatial_scale:float=1", roi_pool_shapes)
      .types = kFloats;
}

}  // namespace opscope
