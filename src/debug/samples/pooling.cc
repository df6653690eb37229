#include "debug/samples/pooling.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "debug/numerics/conclusion.h"
#include "debug/numerics/layers.h"
#include "runtime/errors.h"
#include "runtime/layout.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// The two errors are next to signals of these sizes. Positions stay those of `into`.
void pool_errors(TensorError& into, double signal, const TensorError& more, double more_signal) {
  const auto noise = [](const TensorError& error, double size) {
    return std::isinf(error.max_abs) ? INFINITY
           : size > 0                ? size * error.rel_l2 * error.rel_l2
                                     : error.max_abs * error.max_abs;
  };
  const double sum = noise(into, signal) + noise(more, more_signal);
  const double all = signal + more_signal;
  into.max_abs = std::max(into.max_abs, more.max_abs);
  into.max_rel = std::max(into.max_rel, more.max_rel);
  if (sum == 0) return;
  into.rel_l2 = std::sqrt(sum / all);
  into.sqnr_db = std::isinf(sum) ? kNotMeasured : 10 * std::log10(all / sum);
  if (all > 0) into.cosine = (into.cosine * signal + more.cosine * more_signal) / all;
}

/// Adds each of a sample's rows to the row of the same tensor, or else after the others. Returns
/// where they went.
template <class Row, class Add>
std::vector<int64_t> add_rows(std::vector<Row>& total, std::vector<Row> rows, const Add& add) {
  const auto key = [](const Row& row) {
    return std::tuple(row.name, row.node, row.trips, row.call);
  };
  std::map<decltype(key(Row{})), int64_t> by_key;
  for (int64_t i = 0; i < std::ssize(total); ++i) by_key.emplace(key(total[i]), i);
  std::vector<int64_t> places;
  for (Row& row : rows) {
    const auto found = by_key.find(key(row));
    places.push_back(found == by_key.end() ? std::ssize(total) : found->second);
    found == by_key.end() ? total.push_back(std::move(row)) : add(total[found->second], row);
  }
  return places;
}

int gravity_of(const std::string& verdict) {
  return verdict == "differs"     ? 4
         : verdict == "unknown"   ? 3
         : verdict == "inherited" ? 2
         : verdict == "excused"   ? 1
                                  : 0;
}

void add_diff_row(TensorDiff& total, TensorDiff& row) {
  if (!total.pooled || !row.pooled)
    throw unsupported("the server is too old to compare a folder of samples");
  if (std::pair(gravity_of(row.verdict), -row.pooled->min_sqnr_db) >
      std::pair(gravity_of(total.verdict), -total.pooled->min_sqnr_db))
    std::swap(total, row);
  if (total.own && row.own)
    pool_errors(*total.own, total.pooled->signal, *row.own, row.pooled->signal);
  total.inherited = std::fmax(total.inherited, row.inherited);
  add_to_pool(*total.pooled, total.error, *row.pooled, row.error, false);
}

/// The row of one of the model's outputs, for which a quantized tensor may stand.
const TensorDiff* row_of(const DiffReport& report, const std::string& output) {
  const TensorDiff* found = nullptr;
  for (const TensorDiff& row : report.tensors) {
    if (row.trips.empty() && (row.name == output || (row.reference == output && !found)))
      found = &row;
  }
  return found;
}

/// That of the one sample in which an output is worst.
double least_sqnr_db(const DiffReport& report) {
  double least = INFINITY;
  for (const DiffReport::Output& output : report.outputs) {
    const TensorDiff* row = row_of(report, output.name);
    if (row && row->pooled) least = std::min(least, row->pooled->min_sqnr_db);
  }
  return least;
}

double finite_count(const TensorCheck& row) {
  return static_cast<double>(element_count(row.shape) - row.stats.infs - row.stats.nans);
}

std::pair<bool, double> gravity_of(const TensorCheck& row) {
  const bool is_finite = row.stats.infs + row.stats.nans == 0;
  return {!is_finite, is_finite ? std::fmax(std::fmax(-row.stats.min, row.stats.max), 0)
                                : static_cast<double>(row.origin == "created")};
}

void add_check_row(TensorCheck& total, TensorCheck& row) {
  double count = total.finite;
  double more = row.finite;
  if (gravity_of(row) > gravity_of(total)) {
    std::swap(total, row);
    std::swap(count, more);
  }
  TensorStats& a = total.stats;
  const TensorStats& b = row.stats;
  if (count == 0 || more == 0) {
    a.mean = std::fmax(a.mean, b.mean);  // Whichever is no NaN.
    a.deviation = std::fmax(a.deviation, b.deviation);
  } else {
    const double share = more / (count + more);
    const double gap = b.mean - a.mean;
    a.deviation = std::sqrt((1 - share) * (a.deviation * a.deviation + share * gap * gap) +
                            share * b.deviation * b.deviation);
    a.mean += share * gap;
  }
  total.finite = count + more;
  a.min = std::fmin(a.min, b.min);
  a.max = std::fmax(a.max, b.max);
  for (const auto tally : {&TensorStats::zeros, &TensorStats::subnormals, &TensorStats::infs,
                           &TensorStats::nans, &TensorStats::float16_overflows})
    a.*tally += b.*tally;
}

}  // namespace

Pooled pool_of(const std::string& sample, const TensorError& error, const Tensor& reference) {
  Pooled pool{1, sample, sqnr_or_worst(error), sqnr_or_worst(error)};
  for_each_value(reference, [&](double value) {
    if (!(std::abs(value) < -kMasked)) return;
    pool.min = std::fmin(pool.min, value);
    pool.max = std::fmax(pool.max, value);
    pool.signal += value * value;
  });
  return pool;
}

void add_to_pool(Pooled& pool, TensorError& error, const Pooled& more, const TensorError& its_error,
                 bool is_worse) {
  if (is_worse || pool.samples == 0) {
    const TensorError earlier = std::exchange(error, its_error);
    if (pool.samples > 0) pool_errors(error, more.signal, earlier, pool.signal);
    pool.worst_sample = more.worst_sample;
  } else {
    pool_errors(error, pool.signal, its_error, more.signal);
  }
  pool.samples += more.samples;
  pool.signal += more.signal;
  pool.min_sqnr_db = std::fmin(pool.min_sqnr_db, more.min_sqnr_db);
  pool.max_sqnr_db = std::fmax(pool.max_sqnr_db, more.max_sqnr_db);
  pool.min = std::fmin(pool.min, more.min);
  pool.max = std::fmax(pool.max, more.max);
}

void add_names(std::vector<std::string>& names, const std::vector<std::string>& more) {
  std::set<std::string> known(names.begin(), names.end());
  for (const std::string& name : more) {
    if (known.insert(name).second) names.push_back(name);
  }
}

bool add_sample(DiffReport& total, DiffReport sample, const std::string& name) {
  if (total.tensors.empty()) {
    total = std::move(sample);
    return true;
  }
  const bool is_furthest = least_sqnr_db(sample) < least_sqnr_db(total);
  const std::vector<int64_t> places =
      add_rows(total.tensors, std::move(sample.tensors), add_diff_row);
  for (DiffReport::Output& output : total.outputs) {
    if (const TensorDiff* row = row_of(total, output.name))
      output = {output.name, row->error, row->verdict};
  }
  add_names(total.unmatched, sample.unmatched);
  add_names(total.only_reference, sample.only_reference);
  add_names(total.warnings, sample.warnings);
  std::set<std::string> layers;
  for (const DiffReport* each : {&total, &sample}) {
    for (const DiffReport::Layer& layer : each->worst_layers) layers.insert(layer.tensor);
  }
  total.worst_layers = worst_layers(total.tensors, layers);
  const auto loss = [](const DiffReport::Amplifier& it) { return it.input_sqnr_db - it.sqnr_db; };
  if (sample.amplifier && (!total.amplifier || loss(*sample.amplifier) > loss(*total.amplifier))) {
    sample.amplifier->row = places[sample.amplifier->row];
    total.amplifier = sample.amplifier;
  }

  // A node's own fault comes before errors that add up, and then the earlier row.
  if (!sample.first_divergence) return is_furthest && !total.first_divergence;
  DiffReport::Divergence& found = *sample.first_divergence;
  found.row = places[found.row];
  const auto rank = [&](const DiffReport::Divergence& it) {
    return std::pair(total.tensors[it.row].verdict == "inherited", it.row);
  };
  const std::optional<Pooled>& pool = total.tensors[found.row].pooled;
  if (total.first_divergence && rank(found) >= rank(*total.first_divergence) &&
      !(found.row == total.first_divergence->row && pool && pool->worst_sample == name))
    return false;
  total.first_divergence = std::move(found);
  return true;
}

bool add_sample(CheckReport& total, CheckReport sample, const std::string& name) {
  const auto largest = [](const CheckReport& report) {
    double most = -1;
    for (const TensorCheck& row : report.tensors) {
      if (is_float(row.dtype) && row.stats.max < -kMasked) most = std::fmax(most, row.stats.max);
    }
    return most;
  };
  const bool is_largest = largest(sample) > largest(total);
  for (TensorCheck& row : sample.tensors) {
    row.worst_sample = name;
    row.finite = finite_count(row);
  }
  total.model = sample.model;
  add_rows(total.tensors, std::move(sample.tensors), add_check_row);
  add_names(total.warnings, sample.warnings);
  const auto rank = [&](const CheckReport::Finding& it) {
    return std::tuple(it.fate != "output", it.fate != "hidden",
                      std::ranges::find(total.tensors, it.tensor, &TensorCheck::name));
  };
  for (const auto kind : {&CheckReport::first_inf, &CheckReport::first_nan,
                          &CheckReport::first_nonfinite, &CheckReport::first_bad_scale}) {
    std::optional<CheckReport::Finding>& found = sample.*kind;
    const std::optional<CheckReport::Finding>& known = total.*kind;
    if (!found || (known && rank(*found) >= rank(*known))) continue;
    found->sample = name;
    total.*kind = std::move(found);
  }
  const auto& first = total.first_nonfinite ? total.first_nonfinite : total.first_bad_scale;
  return first ? first->sample == name : is_largest;
}

}  // namespace opscope
