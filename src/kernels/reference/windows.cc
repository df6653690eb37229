#include <cmath>

#include "graph/ops/definitions.h"
#include "kernels/indices.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

/// What the window covers at one output position.
struct WindowTaps {
  struct Tap {
    int64_t kernel;  ///< Flat within the kernel.
    int64_t input;   ///< Flat within one channel of the input.
  };
  std::vector<Tap> inside;
  int64_t padded = 0;  ///< How many lie within the input or its padding.
};

/// Calls `visit(position, taps)` for each flat position within one channel of the output.
template <class Visit>
void for_each_window(const Window& w, const Visit& visit) {
  Ints output(w.rank());
  Ints kernel(w.rank());
  const int64_t kernel_size = element_count(w.kernel);
  for (int64_t o = 0, count = element_count(w.output); o < count; ++o, advance(output, w.output)) {
    WindowTaps taps;
    for (int64_t k = 0; k < kernel_size; ++k, advance(kernel, w.kernel)) {
      int64_t input = 0;
      bool inside = true;
      bool padded = true;
      for (int axis = 0; axis < w.rank(); ++axis) {
        const int64_t at =
            output[axis] * w.strides[axis] + kernel[axis] * w.dilations[axis] - w.pads_begin[axis];
        inside &= at >= 0 && at < w.input[axis];
        padded &= at < w.input[axis] + w.pads_end[axis];
        input = input * w.input[axis] + at;
      }
      if (inside) taps.inside.push_back({k, input});
      taps.padded += padded ? 1 : 0;
    }
    visit(o, taps);
  }
}

void run_conv(const ReferenceCall& call) {
  const Window window = conv_window(call.op);
  const std::vector<double> x = call.in(0).all();
  const std::vector<double> weights = call.in(1).all();
  const int64_t groups = call.attrs().integer("group");
  const int64_t filters = call.op.shape(1)[0];
  const int64_t depth = call.op.shape(1)[1];
  const int64_t input_size = element_count(window.input);
  const int64_t output_size = element_count(window.output);
  const int64_t kernel_size = element_count(window.kernel);
  std::vector<double> patch;  // What one group's filters see, with zeros for the padding.
  for_each_window(window, [&](int64_t position, const WindowTaps& taps) {
    patch.assign(depth * kernel_size, 0);
    for (int64_t part = 0; part < call.op.shape(0)[0] * groups; ++part) {
      for (int64_t c = 0; c < depth; ++c) {
        for (const WindowTaps::Tap& tap : taps.inside) {
          patch[c * kernel_size + tap.kernel] = x[(part * depth + c) * input_size + tap.input];
        }
      }
      for (int64_t f = part * filters / groups; f < (part + 1) * filters / groups; ++f) {
        const double* filter = weights.data() + f % filters * std::ssize(patch);
        double sum = call.op.has(2) ? call.in(2).get(f % filters) : 0;
        for (const double seen : patch) sum += seen * *filter++;
        call.out().set(f * output_size + position, sum);
      }
    }
  });
}

/// Sets the output to the sum of what `term(plane, position, tap)` gives for each element of the
/// windows that the op undoes.
template <class Sum, class Term>
void spread(const ReferenceCall& call, const Window& window, std::vector<Sum> sums,
            const Term& term) {
  const int64_t size = element_count(window.input);
  for_each_window(window, [&](int64_t position, const WindowTaps& taps) {
    for (int64_t plane = 0; plane < std::ssize(sums) / size; ++plane) {
      for (const WindowTaps::Tap& tap : taps.inside)
        sums[plane * size + tap.input] += term(plane, position, tap.kernel);
    }
  });
  for (int64_t i = 0; i < std::ssize(sums); ++i) call.out().set(i, sums[i]);
}

void run_conv_transpose(const ReferenceCall& call) {
  const Window window = transposed_window(call.op);
  const std::vector<double> x = call.in(0).all();
  const std::vector<double> weights = call.in(1).all();
  const int64_t filters = call.op.shape(1)[1];  // In each group.
  const int64_t groups = call.attrs().integer("group");
  const int64_t depth = call.op.shape(0)[1] / groups;
  const int64_t points = element_count(window.output);
  const int64_t taps = element_count(window.kernel);
  std::vector<double> sums(call.out().count());
  const int64_t size = element_count(window.input);
  for (int64_t i = 0; call.op.has(2) && i < std::ssize(sums); ++i)
    sums[i] = call.in(2).get(i / size % (groups * filters));
  spread(call, window, std::move(sums), [&](int64_t plane, int64_t position, int64_t tap) {
    const double* seen = x.data() + plane / filters * depth * points + position;
    const double* filter = weights.data() +
                           (plane / filters % groups * depth * filters + plane % filters) * taps +
                           tap;
    double sum = 0;
    for (int64_t c = 0; c < depth; ++c) sum += seen[c * points] * filter[c * filters * taps];
    return sum;
  });
}

void run_columns_to_image(const ReferenceCall& call) {
  const Window window = column_window(call.op);
  const int64_t taps = element_count(window.kernel);
  with_wide_type(call.op.dtype(0), [&]<class T>(T) {
    spread(call, window, std::vector<Wrapping<T>>(call.out().count()),
           [&](int64_t plane, int64_t position, int64_t tap) {
             return call.in(0).get<T>((plane * taps + tap) * call.op.shape(0)[2] + position);
           });
  });
}

void run_max_unpool(const ReferenceCall& call) {
  const Elements y = call.out();
  const int64_t size = y.count();
  for (int64_t i = 0; i < size; ++i) y.set(i, 0.0);
  for (int64_t i = 0, count = call.in(0).count(); i < count; ++i)
    y.copy(checked_index(call.in(1).get<int64_t>(i), size), call.in(0), i);
}

void run_lp_pool(const ReferenceCall& call) {
  const Window window = pool_window(call.op);
  const Elements x = call.in(0);
  const auto p = static_cast<double>(call.attrs().integer("p"));
  for_each_window(window, [&](int64_t position, const WindowTaps& taps) {
    for (int64_t plane = 0; plane < x.shape[0] * x.shape[1]; ++plane) {
      double sum = 0;
      for (const WindowTaps::Tap& tap : taps.inside)
        sum += std::pow(std::abs(x.get(plane * element_count(window.input) + tap.input)), p);
      call.out().set(plane * element_count(window.output) + position, std::pow(sum, 1 / p));
    }
  });
}

int64_t column_major(int64_t flat, const Shape& shape) {
  int64_t result = 0;
  for (int axis = rank_of(shape) - 1; axis >= 0; flat /= shape[axis--]) {
    result = result * shape[axis] + flat % shape[axis];
  }
  return result;
}

void run_pool(const ReferenceCall& call) {
  const Window window = pool_window(call.op);
  const Elements x = call.in(0);
  const int64_t input_size = element_count(window.input);
  const int64_t output_size = element_count(window.output);
  const bool averages = call.op.op == "AveragePool";
  const bool counts_padding = averages && call.attrs().flag("count_include_pad");
  for_each_window(window, [&](int64_t position, const WindowTaps& taps) {
    for (int64_t plane = 0; plane < x.shape[0] * x.shape[1]; ++plane) {
      double sum = 0;
      double largest = -INFINITY;
      int64_t where = -1;
      for (const WindowTaps::Tap& tap : taps.inside) {
        const double value = x.get(plane * input_size + tap.input);
        sum += value;
        if (where >= 0 && !(value > largest) && !std::isnan(value)) continue;
        largest = value;
        where = tap.input;
      }
      const int64_t count = counts_padding ? taps.padded : std::ssize(taps.inside);
      const int64_t at = plane * output_size + position;
      call.out().set(at, averages ? sum / static_cast<double>(count) : largest);
      if (call.op.output_count == 1) continue;
      if (where > 0 && call.attrs().flag("storage_order"))
        where = column_major(where, window.input);
      call.out(1).set(at, where < 0 ? where : plane * input_size + where);
    }
  });
}

}  // namespace

void add_window_references(ReferenceKernels& kernels) {
  kernels["Conv"] = run_conv;
  kernels["ConvTranspose"] = run_conv_transpose;
  kernels["Col2Im"] = run_columns_to_image;
  kernels["MaxUnpool"] = run_max_unpool;
  kernels["LpPool"] = run_lp_pool;
  kernels["MaxPool"] = kernels["AveragePool"] = run_pool;
}

}  // namespace opscope
