// tvm.contrib.sort, which llvm builds call for sort, argsort and top-k. Every sort is stable.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/definitions.h"
#include "kernels/tvm/host.h"
#include "runtime/elements.h"
#include "runtime/threads.h"

namespace opscope {
namespace {

struct Sort {
  Tensor data;
  int64_t axis = -1;
  bool ascending = true;
  Tensor values{};  ///< Either may be undefined. Their size along the axis is how many are kept.
  Tensor indices{};
  Tensor counts{};  ///< If defined, only so many of each lane are sorted.
};

template <class T>
void sort_lanes(const Sort& sort, const AxisSplit& split, int64_t kept, int64_t begin,
                int64_t end) {
  const Tensor& data = sort.data;
  std::vector<std::pair<T, int64_t>> items(split.size);
  const auto before = [ascending = sort.ascending](const auto& a, const auto& b) {
    if (a.first < b.first) return ascending;
    if (b.first < a.first) return !ascending;
    return std::pair(std::isnan(a.first), a.second) <
           std::pair(std::isnan(b.first), b.second);  // NaN is last.
  };
  for (int64_t lane = begin; lane < end; ++lane) {
    const auto at = [&](int64_t size, int64_t i) {
      return (lane / split.inner * size + i) * split.inner + lane % split.inner;
    };
    const int64_t first = at(split.size, 0);
    for (int64_t i = 0; i < split.size; ++i)
      items[i] = {load_element<T>(data.dtype(), data.raw_data(), first + i * split.inner), i};
    const int64_t count =
        !sort.counts.defined()
            ? split.size
            : std::clamp<int64_t>(
                  load_element<int64_t>(sort.counts.dtype(), sort.counts.raw_data(), lane), 0,
                  split.size);
    if (kept < count) {
      std::partial_sort(items.begin(), items.begin() + kept, items.begin() + count, before);
    } else {
      std::sort(items.begin(), items.begin() + count, before);
    }
    for (int64_t i = 0, to = at(kept, 0); i < kept; ++i, to += split.inner) {
      if (sort.values.defined())
        store_element(data.dtype(), sort.values.raw_data(), to, items[i].first);
      if (sort.indices.defined())
        store_element(sort.indices.dtype(), sort.indices.raw_data(), to, items[i].second);
    }
  }
}

void run(const Sort& sort, int64_t k = 0) {
  const int axis = normalize_axis(sort.axis, rank_of(sort.data.shape()));
  const AxisSplit split = split_at(sort.data.shape(), axis);
  const int64_t kept = k < 1 ? split.size : std::min(k, split.size);
  const int64_t lanes = split.outer * split.inner;
  for (const Tensor* output : {&sort.values, &sort.indices}) {
    if (output->defined() && output->size() != lanes * kept)
      throw invalid("expected an output of {} elements for a sort, found {}", lanes * kept,
                    output->type());
  }
  if (sort.values.defined() && sort.values.dtype() != sort.data.dtype())
    throw invalid("expected sorted values of {}, found {}", sort.data.dtype(), sort.values.dtype());
  if (sort.counts.defined() && sort.counts.size() < lanes)
    throw invalid("expected {} counts for a sort, found {}", lanes, sort.counts.size());
  with_wide_type(sort.data.dtype(), [&]<class T>(T) {
    parallel_for(lanes, 1 + 2048 / (1 + split.size),
                 [&](int64_t begin, int64_t end) { sort_lanes<T>(sort, split, kept, begin, end); });
  });
}

void top_k(const NamedCall& call) {
  const std::size_t outputs = call.slots.size() > 6 ? 2 : 1;
  const std::string_view kind = call.text(outputs + 3);
  if (kind == "both" ? outputs != 2 : kind != "values" && kind != "indices")
    throw invalid("expected values, indices or both from top-k, found '{}'", kind);
  Sort sort{call.tensor(0), call.integer(outputs + 2), call.integer(outputs + 4) != 0};
  if (kind != "indices") sort.values = call.tensor(1);
  if (kind != "values") sort.indices = call.tensor(outputs);
  run(sort, call.integer(outputs + 1));
}

}  // namespace

NamedFunction find_sort_function(std::string_view name) {
  if (name == "tvm.contrib.sort.topk") return top_k;
  if (name == "tvm.contrib.sort.sort") {
    return [](const NamedCall& call) {
      run({call.tensor(0), call.integer(2), call.integer(3) != 0, call.tensor(1)});
    };
  }
  if (name == "tvm.contrib.sort.argsort") {
    return [](const NamedCall& call) {
      run({call.tensor(0), call.integer(2), call.integer(3) != 0, {}, call.tensor(1)});
    };
  }
  if (name == "tvm.contrib.sort.argsort_nms") {
    return [](const NamedCall& call) {
      run({call.tensor(0),
           call.integer(3),
           call.integer(4) != 0,
           {},
           call.tensor(2),
           call.tensor(1)});
    };
  }
  return nullptr;
}

}  // namespace opscope
