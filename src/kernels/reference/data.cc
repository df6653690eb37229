#include <algorithm>

#include "graph/ops/definitions.h"
#include "kernels/indices.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

/// Fills the output from input 0. `source(position, axis, flat)` gives the coordinate along `axis`
/// to read for an output position, or -1 for an element that takes `fill`.
template <class Source>
void pick(const ReferenceCall& call, const Source& source, const Tensor& fill = {}) {
  const Elements x = call.in(0);
  const Elements y = call.out();
  const Strides strides = row_major(x.shape);
  Ints position(y.shape.size());
  for (int64_t i = 0, count = y.count(); i < count; ++i, advance(position, y.shape)) {
    int64_t from = 0;
    for (int axis = 0; axis < rank_of(y.shape) && from >= 0; ++axis) {
      const int64_t coordinate = source(position, axis, i);
      from = coordinate < 0 ? -1 : from + coordinate * strides[axis];
    }
    y.copy(i, from < 0 ? Elements{y.dtype, fill.shape(), fill.raw_data()} : x,
           std::max<int64_t>(from, 0));
  }
}

void run_constant_of_shape(const ReferenceCall& call) {
  const Elements y = call.out();
  const Tensor fill =
      call.attrs().has("value") ? call.attrs().tensor("value") : Tensor(y.dtype, {});
  const Elements source{y.dtype, fill.shape(), fill.raw_data()};
  for (int64_t i = 0, count = y.count(); i < count; ++i) y.copy(i, source, 0);
}

void run_range(const ReferenceCall& call) {
  const Elements y = call.out();
  with_wide_type(y.dtype, [&]<class T>(T) {
    const auto start = call.in(0).get<Wrapping<T>>(0);
    const auto delta = call.in(2).get<Wrapping<T>>(0);
    for (int64_t i = 0, count = y.count(); i < count; ++i) {
      y.set(i, start + static_cast<Wrapping<T>>(i) * delta);
    }
  });
}

void run_concat(const ReferenceCall& call) {
  const int axis = call.op.axis();
  const Elements y = call.out();
  const AxisSplit whole = split_at(y.shape, axis);
  int64_t next = 0;
  for (int64_t outer = 0; outer < whole.outer; ++outer) {
    for (int input = 0; input < call.op.input_count(); ++input) {
      const int64_t length = call.op.shape(input)[axis] * whole.inner;
      y.copy(next, call.in(input), outer * length, length);
      next += length;
    }
  }
}

void run_gather(const ReferenceCall& call) {
  const AxisSplit data = split_at(call.op.shape(0), call.op.axis());
  const Elements indices = call.in(1);
  const int64_t count = indices.count();
  for (int64_t outer = 0; outer < data.outer; ++outer) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = outer * data.size + checked_index(indices.get<int64_t>(i), data.size);
      call.out().copy((outer * count + i) * data.inner, call.in(0), row * data.inner, data.inner);
    }
  }
}

void run_gather_elements(const ReferenceCall& call) {
  const int picked = call.op.axis();
  pick(call, [&](const Ints& position, int axis, int64_t flat) {
    return axis == picked ? checked_index(call.in(1).get<int64_t>(flat), call.op.shape(0)[axis])
                          : position[axis];
  });
}

void run_gather_nd(const ReferenceCall& call) {
  const Elements data = call.in(0);
  const Elements indices = call.in(1);
  const auto batch_axes = static_cast<int>(call.attrs().integer("batch_dims"));
  const auto parts = static_cast<int>(indices.shape.back());
  const int64_t length = product(data.shape, batch_axes + parts, rank_of(data.shape));
  const int64_t per_batch = product(indices.shape, batch_axes, rank_of(indices.shape) - 1);
  for (int64_t i = 0, count = indices.count() / parts; i < count; ++i) {
    int64_t slice = i / per_batch;
    for (int part = 0; part < parts; ++part) {
      const int64_t size = data.shape[batch_axes + part];
      slice = slice * size + checked_index(indices.get<int64_t>(i * parts + part), size);
    }
    call.out().copy(i * length, data, slice * length, length);
  }
}

void run_tile(const ReferenceCall& call) {
  pick(call, [&](const Ints& position, int axis, int64_t) {
    return position[axis] % call.op.shape(0)[axis];
  });
}

void run_pad(const ReferenceCall& call) {
  const Tensor fill = call.op.has(2)
                          ? call.in(2).borrowed()
                          : Tensor::from({}, {call.attrs().real("value")}).cast(call.op.dtype(0));
  std::vector<Ints> sources;
  for (int axis = 0; axis < call.op.rank(0) && call.out().count() > 0; ++axis)
    sources.push_back(pad_sources(call.op, axis, call.out().shape[axis]));
  pick(
      call, [&](const Ints& position, int axis, int64_t) { return sources[axis][position[axis]]; },
      fill);
}

void run_trilu(const ReferenceCall& call) {
  const bool upper = call.attrs().flag("upper");
  const int64_t diagonal = call.op.has(1) ? call.in(1).get<int64_t>(0) : 0;
  const auto source = [&](const Ints& position, int axis, int64_t) {
    const int64_t offset = position.back() - position[position.size() - 2];
    return (upper ? offset >= diagonal : offset <= diagonal) ? position[axis] : -1;
  };
  pick(call, source, Tensor(call.op.dtype(0), {}));
}

void run_non_zero(const ReferenceCall& call) {
  const Elements x = call.in(0);
  std::vector<Ints> coordinates(x.shape.size());
  Ints position(x.shape.size());
  int64_t found = 0;
  for (int64_t i = 0, count = x.count(); i < count; ++i, advance(position, x.shape)) {
    if (x.get(i) == 0) continue;
    ++found;
    for (int axis = 0; axis < rank_of(x.shape); ++axis) coordinates[axis].push_back(position[axis]);
  }
  Ints flat;
  for (const Ints& axis : coordinates) flat.insert(flat.end(), axis.begin(), axis.end());
  call.args.host->set_output(0, Tensor::from({rank_of(x.shape), found}, flat));
}

}  // namespace

void add_data_references(ReferenceKernels& kernels) {
  kernels["ConstantOfShape"] = run_constant_of_shape;
  kernels["Range"] = run_range;
  kernels["Concat"] = run_concat;
  kernels["Gather"] = run_gather;
  kernels["GatherElements"] = run_gather_elements;
  kernels["GatherND"] = run_gather_nd;
  kernels["Tile"] = run_tile;
  kernels["Pad"] = run_pad;
  kernels["Trilu"] = run_trilu;
  kernels["NonZero"] = run_non_zero;
}

}  // namespace opscope
