#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/definitions.h"
#include "kernels/indices.h"
#include "kernels/reference/reference.h"
#include "kernels/suppression.h"

namespace opscope {
namespace {

/// Each element that gets updates becomes the mean of them and itself. An integer is rounded down.
template <class T, class Place>
void scatter_mean(const ReferenceCall& call, const Place& place) {
  using Sum = std::conditional_t<std::is_integral_v<T>, WideSum, T>;
  const std::vector<T> data = call.in(0).all<T>();
  std::vector<Sum> sums(data.begin(), data.end());
  Ints counts(data.size(), 1);
  place([&](int64_t to, int64_t from, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      sums[to + i] += call.in(2).get<T>(from + i);
      ++counts[to + i];
    }
  });
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    Sum mean = sums[i] / static_cast<Sum>(counts[i]);
    if constexpr (std::is_integral_v<T>) mean -= sums[i] % counts[i] < 0 ? 1 : 0;
    call.out().set(i, static_cast<T>(mean));
  }
}

/// Starts the output as the data. `place(put)` then calls `put(to, from, length)` for the updates.
template <class Place>
void scatter(const ReferenceCall& call, const Place& place) {
  const Elements y = call.out();
  const Elements updates = call.in(2);
  const Reduction reduction = scatter_reduction(call.op);
  if (reduction == Reduction::kMean)
    return with_wide_type(y.dtype, [&]<class T>(T) { scatter_mean<T>(call, place); });
  y.copy(0, call.in(0), 0, y.count());
  place([&](int64_t to, int64_t from, int64_t length) {
    if (reduction == Reduction::kReplace) return y.copy(to, updates, from, length);
    with_wide_type(y.dtype, [&]<class T>(T) {
      for (int64_t i = 0; i < length; ++i) {
        const T a = y.get<T>(to + i);
        const T b = updates.get<T>(from + i);
        if (reduction == Reduction::kAdd) y.set(to + i, Wrapping<T>(a) + b);
        if (reduction == Reduction::kMul) y.set(to + i, Wrapping<T>(a) * b);
        if (reduction == Reduction::kMax && (b > a || std::isnan(b))) y.set(to + i, b);
        if (reduction == Reduction::kMin && (b < a || std::isnan(b))) y.set(to + i, b);
      }
    });
  });
}

void run_scatter_elements(const ReferenceCall& call) {
  const Shape& shape = call.op.shape(0);
  const Elements indices = call.in(1);
  const int picked = call.op.axis();
  scatter(call, [&](const auto& put) {
    Ints position(shape.size());
    for (int64_t i = 0, count = indices.count(); i < count; ++i, advance(position, indices.shape)) {
      int64_t to = 0;
      for (int axis = 0; axis < rank_of(shape); ++axis)
        to =
            to * shape[axis] +
            (axis == picked ? checked_index(indices.get<int64_t>(i), shape[axis]) : position[axis]);
      put(to, i, 1);
    }
  });
}

void run_scatter_nd(const ReferenceCall& call) {
  const Shape& shape = call.op.shape(0);
  const Elements indices = call.in(1);
  const auto parts = static_cast<int>(indices.shape.back());
  const int64_t length = product(shape, parts, rank_of(shape));
  scatter(call, [&](const auto& put) {
    for (int64_t i = 0, count = call.in(2).count() / length; i < count; ++i) {
      int64_t slice = 0;
      for (int part = 0; part < parts; ++part)
        slice = slice * shape[part] +
                checked_index(indices.get<int64_t>(i * parts + part), shape[part]);
      put(slice * length, i * length, length);
    }
  });
}

void run_tensor_scatter(const ReferenceCall& call) {
  const Elements y = call.out();
  const int axis = call.op.axis();
  const AxisSplit cache = split_at(y.shape, axis);
  const int64_t count = call.op.shape(1)[axis];
  const bool wraps = call.attrs().text("mode") == "circular";
  y.copy(0, call.in(0), 0, y.count());
  for (int64_t outer = 0; outer < cache.outer; ++outer) {
    const int64_t first =
        call.op.has(2) ? call.in(2).get<int64_t>(outer / (cache.outer / y.shape[0])) : 0;
    if (first < 0 || (!wraps && first > cache.size - count))
      throw invalid("write index {} is out of range; expected 0 to {}", first, cache.size - count);
    for (int64_t i = 0; i < count; ++i) {
      y.copy((outer * cache.size + (first % cache.size + i) % cache.size) * cache.inner, call.in(1),
             (outer * count + i) * cache.inner, cache.inner);
    }
  }
}

void run_top_k(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const int axis = call.op.axis();
  const AxisSplit line = split_at(x.shape, axis);
  const int64_t k = call.out().shape[axis];
  const bool largest = call.attrs().flag("largest");
  with_wide_type(x.dtype, [&]<class T>(T) {
    const std::vector<T> values = x.all<T>();
    for (int64_t l = 0; l < line.outer * line.inner; ++l) {
      const auto at = [&](int64_t size, int64_t i) {
        return (l / line.inner * size + i) * line.inner + l % line.inner;
      };
      Ints order(line.size);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return sorts_before(values[at(line.size, largest ? b : a)],
                            values[at(line.size, largest ? a : b)]);
      });
      for (int64_t i = 0; i < k; ++i) {
        call.out().copy(at(k, i), x, at(line.size, order[i]));
        if (call.op.output_count > 1) call.out(1).set(at(k, i), order[i]);
      }
    }
  });
}

void run_reverse_sequence(const ReferenceCall& call) {
  const Elements x = call.in(0);
  const auto time = static_cast<int>(call.attrs().integer("time_axis"));
  const int64_t inner = product(x.shape, 2, rank_of(x.shape));
  for (int64_t i = 0; i < x.shape[0] * x.shape[1]; ++i) {
    std::array from{i / x.shape[1], i % x.shape[1]};
    const auto length = call.in(1).get<int64_t>(from[1 - time]);
    if (length < 0 || length > x.shape[time])
      throw invalid("sequence length {} is out of range; expected 0 to {}", length, x.shape[time]);
    if (from[time] < length) from[time] = length - 1 - from[time];
    call.out().copy(i * inner, x, (from[0] * x.shape[1] + from[1]) * inner, inner);
  }
}

/// Input 0's shape, which is flat without the attribute `axis`, and that axis.
std::pair<Shape, int> sliced_shape(const ReferenceCall& call) {
  if (call.attrs().has("axis")) return {call.op.shape(0), call.op.axis()};
  return {{call.in(0).count()}, 0};
}

Tensor take_slices(const ReferenceCall& call, const Ints& chosen) {
  auto [shape, axis] = sliced_shape(call);
  const AxisSplit split = split_at(shape, axis);
  shape[axis] = std::ssize(chosen);
  Tensor result(call.op.dtype(0), shape);
  const Elements y{result.dtype(), result.shape(), result.raw_data()};
  for (int64_t outer = 0, next = 0; outer < split.outer; ++outer) {
    for (const int64_t i : chosen)
      y.copy(next++ * split.inner, call.in(0), (outer * split.size + i) * split.inner, split.inner);
  }
  return result;
}

void run_compress(const ReferenceCall& call) {
  call.op.expect_rank(1, 1, 1);
  const auto [shape, axis] = sliced_shape(call);
  Ints chosen;
  for (int64_t i = 0; i < std::min(call.in(1).count(), shape[axis]); ++i) {
    if (call.in(1).get(i) != 0) chosen.push_back(i);
  }
  call.args.host->set_output(0, take_slices(call, chosen));
}

/// The positions of equal slices, in the order of their values.
template <class T>
std::vector<Ints> equal_slices(const Elements& x, const AxisSplit& split) {
  const auto before = [](const std::vector<T>& a, const std::vector<T>& b) {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), sorts_before<T>);
  };
  std::map<std::vector<T>, Ints, decltype(before)> found;
  for (int64_t i = 0; i < split.size; ++i) {
    std::vector<T> slice(split.outer * split.inner);
    for (int64_t j = 0; j < std::ssize(slice); ++j)
      slice[j] = x.get<T>((j / split.inner * split.size + i) * split.inner + j % split.inner);
    found[slice].push_back(i);
  }
  std::vector<Ints> groups;
  groups.reserve(found.size());
  for (auto& entry : found) groups.push_back(std::move(entry.second));
  return groups;
}

void run_unique(const ReferenceCall& call) {
  const auto [shape, axis] = sliced_shape(call);
  const AxisSplit split = split_at(shape, axis);
  std::vector<Ints> groups;
  with_wide_type(call.op.dtype(0),
                 [&]<class T>(T) { groups = equal_slices<T>(call.in(0), split); });
  if (!call.attrs().flag("sorted")) std::sort(groups.begin(), groups.end());
  std::array<Ints, 3> lists{Ints{}, Ints(split.size), Ints{}};
  auto& [firsts, inverse, counts] = lists;
  for (const Ints& group : groups) {
    for (const int64_t i : group) inverse[i] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  call.args.host->set_output(0, take_slices(call, firsts));
  for (int i = 1; i < call.op.output_count; ++i)
    call.args.host->set_output(i, Tensor::from({std::ssize(lists[i - 1])}, lists[i - 1]));
}

void run_non_max_suppression(const ReferenceCall& call) {
  const Suppression s(call.op, call.args);
  const std::vector<double> scores = call.in(1).all();
  Ints selected;
  for (int64_t row = 0; row < s.batch * s.classes; ++row) {
    const double* score = scores.data() + row * s.boxes;
    Ints order;
    for (int64_t i = 0; i < s.boxes; ++i) {
      if (s.counts(score[i])) order.push_back(i);
    }
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return score[a] > score[b]; });
    std::vector<Box> kept;
    for (const int64_t i : order) {
      const Box box = s.box(row / s.classes, i);
      const auto hides = [&](const Box& other) { return box.overlap(other) > s.iou_threshold; };
      if (std::ssize(kept) >= s.most || std::any_of(kept.begin(), kept.end(), hides)) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / s.classes, row % s.classes, i});
    }
  }
  call.args.host->set_output(0, Tensor::from({std::ssize(selected) / 3, 3}, selected));
}

/// Each n-gram of the pool, with its position among them.
std::map<Ints, std::size_t> ngrams_of(const AttributeReader& attrs) {
  const Ints pool = attrs.integers("pool_int64s");
  Ints starts = attrs.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts[0] < 0 || !std::is_sorted(starts.begin(), starts.end()))
    throw invalid("attribute 'ngram_counts': expected rising positions in the pool, found {}",
                  attrs.integers("ngram_counts"));
  std::map<Ints, std::size_t> ngrams;
  std::size_t count = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t i = starts[n - 1]; i + n <= starts[n]; i += n)
      ngrams.emplace(Ints(pool.begin() + i, pool.begin() + i + n), count++);
  }
  if (count != attrs.integers("ngram_indexes").size())
    throw invalid("attribute 'ngram_indexes': expected one for each of {} n-grams", count);
  return ngrams;
}

void run_tf_idf(const ReferenceCall& call) {
  const AttributeReader attrs = call.attrs();
  const std::map<Ints, std::size_t> ngrams = ngrams_of(attrs);
  const Ints places = attrs.integers("ngram_indexes");
  const int mode = attrs.choice("mode", {"TF", "IDF", "TFIDF"});
  const Elements y = call.out();
  const int64_t length = call.op.shape(0).back();
  const int64_t width = y.shape.back();
  std::vector<double> weights = mode == 0 ? std::vector<double>() : attrs.reals("weights");
  weights.resize(width, 1);
  std::vector<double> counts(y.count());
  for (int64_t start = 0; start < call.in(0).count(); ++start) {
    for (int64_t skip = 0; skip <= std::min(attrs.integer("max_skip_count"), length); ++skip) {
      Ints gram;
      for (int64_t i = start;
           i / length == start / length && std::ssize(gram) < attrs.integer("max_gram_length");
           i += skip + 1) {
        gram.push_back(call.in(0).get<int64_t>(i));
        const bool counted =
            std::ssize(gram) >= attrs.integer("min_gram_length") && (skip == 0 || gram.size() > 1);
        if (counted && ngrams.contains(gram))
          ++counts[start / length * width + places[ngrams.at(gram)]];
      }
    }
  }
  for (int64_t i = 0; i < std::ssize(counts); ++i)
    y.set(i, weights[i % width] * (mode == 1 ? std::min(counts[i], 1.0) : counts[i]));
}

}  // namespace

void add_indexing_references(ReferenceKernels& kernels) {
  kernels["ScatterElements"] = kernels["Scatter"] = run_scatter_elements;
  kernels["ScatterND"] = run_scatter_nd;
  kernels["TensorScatter"] = run_tensor_scatter;
  kernels["TopK"] = run_top_k;
  kernels["ReverseSequence"] = run_reverse_sequence;
  kernels["Compress"] = run_compress;
  kernels["Unique"] = run_unique;
  kernels["NonMaxSuppression"] = run_non_max_suppression;
  kernels["TfIdfVectorizer"] = run_tf_idf;
}

}  // namespace opscope
