#include "debug/numerics/leeway.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/ops/definitions.h"
#include "runtime/tensor_stats.h"

namespace opscope {
namespace {

/// In standard errors. Right draws stray this far less than once in 10^8 times.
constexpr double kMostDeviations = 6;

/// Fewer draws than this say too little about their mean and spread.
constexpr double kEnoughDraws = 30;

constexpr const char* kRandomNote = "it is random, and each runtime draws its own numbers";
constexpr const char* kMaskNote = "runtimes fill Dropout's mask as they like outside training";
constexpr const char* kTieNote = "equal values, or nearly equal ones, may be picked in any order";
constexpr const char* kUnsortedNote = "with sorted=0, the order is open";

const std::string& op_name(const OpenResult& it) { return it.seen.node().op->name; }
AttributeReader attrs_of(const OpenResult& it) { return it.seen.node().attrs(); }
bool is_first_output(const OpenResult& it) { return it.seen.node().outputs[0] == it.seen.id; }

bool draws_numbers(const std::string& op) {
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial";
}

std::vector<double> doubles_of(const Tensor& tensor) {
  std::vector<double> values;
  values.reserve(tensor.size());
  for_each_value(tensor, [&](double x) { values.push_back(x); });
  return values;
}

/// The share that a Dropout drops; 0 outside training.
double share_dropped(const OpenResult& it) {
  const Tensor ratio = it.input(1);
  const Tensor training = it.input(2);
  if (!training.defined() || training.size() != 1 || value_at(training, 0) == 0) return 0;
  return ratio.defined() && ratio.size() == 1 ? value_at(ratio, 0) : 0.5;
}

/// Adds up how far independent draws are from what is expected of each.
class Tally {
 public:
  void add(double value, double mean, double variance) {
    excess_ += value - mean;
    variance_ += variance;
    ++count_;
  }

  /// `grain` allows for counts of rare events, which are far from normal.
  bool is_likely(double grain = 0) const {
    return count_ < kEnoughDraws ||
           std::abs(excess_) <= kMostDeviations * (std::sqrt(variance_) + grain);
  }

 private:
  double excess_ = 0;
  double variance_ = 0;
  double count_ = 0;
};

bool fits_distribution(const OpenResult& it, const std::vector<double>& values) {
  const bool uniform = op_name(it).starts_with("RandomUniform");
  const double low = uniform ? attrs_of(it).real("low") : 0;
  const double high = uniform ? attrs_of(it).real("high") : 0;
  const double mean = uniform ? (low + high) / 2 : attrs_of(it).real("mean");
  const double deviation =
      std::abs(uniform ? (high - low) / std::sqrt(12) : attrs_of(it).real("scale"));
  const double reach = deviation * (uniform ? std::sqrt(3) : 8);
  const double rounding = it.rtol * (std::abs(mean) + reach);
  // Rounding hides the shape of a narrow distribution, and of integers.
  const bool has_shape = is_float(it.seen.known.dtype()) && deviation > 10 * rounding;
  const double allowance = reach + (is_float(it.seen.known.dtype()) ? rounding : 1);
  Tally centre;
  Tally spread;
  for (const double value : values) {
    if (!(std::abs(value - mean) <= allowance)) return false;
    if (!has_shape) continue;
    const double z = (value - mean) / deviation;
    centre.add(z, 0, 1);
    if (uniform) {
      spread.add(std::abs(z), std::sqrt(3) / 2, 0.25);
    } else {
      spread.add(std::abs(z), std::sqrt(2 / M_PI), 1 - 2 / M_PI);
    }
  }
  // Rounding may also shift every draw the same way.
  const double bias = 0.01 * it.rtol * static_cast<double>(values.size());
  return centre.is_likely(bias) && spread.is_likely(bias);
}

/// Each is 1 with its own chance, and otherwise 0. A chance of NaN leaves one out.
bool fits_chances(const std::vector<double>& values, const std::function<double(int64_t)>& chance) {
  Tally ones;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double p = chance(i);
    if (std::isnan(p)) continue;
    if (!(values[i] == 0 && p < 1) && !(values[i] == 1 && p > 0)) return false;
    ones.add(values[i], p, std::max(p * (1 - p), 0.0));
  }
  return ones.is_likely(1);
}

bool fits_logits(const Tensor& logits, const std::vector<double>& classes) {
  const int64_t count = logits.shape()[1];
  const int64_t samples = std::ssize(classes) / std::max<int64_t>(logits.shape()[0], 1);
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    if (!(classes[i] >= 0 && classes[i] < static_cast<double>(count))) return false;
    if (value_at(logits, i / samples * count + static_cast<int64_t>(classes[i])) <= kMasked)
      return false;
  }
  return true;
}

/// Each is 0, or its input scaled up.
bool fits_dropout(const OpenResult& it, const Tensor& x, std::vector<double> values) {
  const double kept = 1 - share_dropped(it);
  if (!is_first_output(it)) return fits_chances(values, [&](int64_t) { return kept; });
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double scaled = value_at(x, i) / kept;
    if (values[i] != 0)
      values[i] = std::abs(values[i] - scaled) <= it.rtol * std::abs(scaled) + it.slack ? 1 : NAN;
  }
  return fits_chances(values, [&](int64_t i) {
    return value_at(x, i) == 0 || !std::isfinite(value_at(x, i)) ? NAN : kept;
  });
}

bool could_be_drawn(const OpenResult& it, const Tensor& drawn) {
  const std::vector<double> values = doubles_of(drawn);
  if (op_name(it).starts_with("Random")) return fits_distribution(it, values);
  const Tensor x = it.input(0);
  if (!x.defined()) return true;
  if (op_name(it) == "Multinomial") return fits_logits(x, values);
  if (x.size() != drawn.size()) return false;
  if (op_name(it) == "Dropout") return fits_dropout(it, x, values);
  // Bernoulli's text draws 1 with the chance x. Its function, which ONNX Runtime runs, draws 0.
  return fits_chances(values, [&](int64_t i) { return value_at(x, i); }) ||
         fits_chances(values, [&](int64_t i) { return 1 - value_at(x, i); });
}

/// A tensor as the lines along which an op picks. MaxPool's indices are into the flat input.
struct PickedLines {
  AxisSplit source;
  int64_t picks = 0;  ///< From each line.

  PickedLines(const OpenResult& it, const Tensor& x) : source{1, x.size(), 1} {
    if (op_name(it) != "MaxPool") {
      const int64_t axis = attrs_of(it).integer("axis");
      source = split_at(x.shape(), normalize_axis(axis, rank_of(x.shape())));
    }
    picks = element_count(it.seen.known.shape()) / std::max<int64_t>(count(), 1);
  }

  int64_t count() const { return source.outer * source.inner; }

  std::vector<double> read(const Tensor& tensor, int64_t line, int64_t length) const {
    std::vector<double> values(length);
    for (int64_t i = 0; i < length; ++i)
      values[i] =
          value_at(tensor, (line / source.inner * length + i) * source.inner + line % source.inner);
    return values;
  }
};

bool nan_is_largest(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

bool are_tied(double a, double b, double slack) {
  return a == b || std::abs(a - b) <= slack || (std::isnan(a) && std::isnan(b));
}

bool is_unsorted(const OpenResult& it) {
  return op_name(it) == "TopK" && !attrs_of(it).flag("sorted");
}

/// Whether any that TopK picks is tied with the next.
bool picks_among_ties(const OpenResult& it, const Tensor& x) {
  const PickedLines lines(it, x);
  for (int64_t line = 0; line < lines.count(); ++line) {
    std::vector<double> values = lines.read(x, line, lines.source.size);
    std::sort(values.begin(), values.end(), nan_is_largest);
    if (attrs_of(it).flag("largest")) std::reverse(values.begin(), values.end());
    for (int64_t i = 0; i < std::min(lines.picks, lines.source.size - 1); ++i) {
      if (are_tied(values[i], values[i + 1], it.slack)) return true;
    }
  }
  return false;
}

/// Whether the two are, or point at, the same values of `x`.
bool pick_the_same(const OpenResult& it, const Tensor& x, const Tensor& ours,
                   const Tensor& theirs) {
  const PickedLines lines(it, x);
  const bool are_indices = op_name(it).starts_with("Arg") || !is_first_output(it);
  for (int64_t line = 0; line < lines.count(); ++line) {
    const std::vector<double> source = lines.read(x, line, lines.source.size);
    std::array picked{lines.read(ours, line, lines.picks), lines.read(theirs, line, lines.picks)};
    for (std::vector<double>& values : picked) {
      if (are_indices && op_name(it) == "TopK" &&
          std::set(values.begin(), values.end()).size() < values.size())
        return false;
      for (std::size_t i = 0; are_indices && i < values.size(); ++i) {
        if (!(values[i] >= 0 && values[i] < static_cast<double>(source.size()))) return false;
        values[i] = source[static_cast<std::size_t>(values[i])];
      }
      if (is_unsorted(it)) std::sort(values.begin(), values.end(), nan_is_largest);
    }
    if (!std::equal(picked[0].begin(), picked[0].end(), picked[1].begin(),
                    [&](double a, double b) { return are_tied(a, b, it.slack); }))
      return false;
  }
  return true;
}

}  // namespace

bool has_leeway(const Op& op) {
  const std::string& name = op.name;
  return op.domain.empty() && !op.custom &&
         (draws_numbers(name) || name == "Dropout" || name == "TopK" || name == "ArgMax" ||
          name == "ArgMin" || name == "MaxPool");
}

std::string why_open(const OpenResult& result) {
  const std::string& op = op_name(result);
  if (draws_numbers(op) || (op == "Dropout" && share_dropped(result) > 0)) return kRandomNote;
  if (is_unsorted(result)) return kUnsortedNote;
  if (is_first_output(result)) return "";
  if (op == "Dropout") return kMaskNote;
  const Tensor x = op == "TopK" ? result.input(0) : Tensor();
  return x.defined() && picks_among_ties(result, x) ? kTieNote : "";
}

Ruling rule_on(const OpenResult& result, const Tensor& ours, const Tensor& theirs) {
  const std::string& op = op_name(result);
  if (draws_numbers(op) || (op == "Dropout" && share_dropped(result) > 0)) {
    if (!could_be_drawn(result, theirs))
      return {false, "it is random, but the reference's numbers do not fit its distribution"};
    // Ours came from our own inputs, which may be other than these.
    if (op.starts_with("Random") && !could_be_drawn(result, ours))
      return {false, "it is random, but our numbers do not fit its distribution"};
    return {true, kRandomNote};
  }
  if (op == "Dropout") return is_first_output(result) ? Ruling{} : Ruling{true, kMaskNote};
  // The standard says which of equal values ArgMax picks, so only rounding can change that.
  const bool is_open = op.starts_with("Arg") ? result.repeats_theirs && result.slack > 0
                       : op == "TopK"        ? is_unsorted(result) || !is_first_output(result)
                                             : !is_first_output(result);
  const Tensor x = is_open ? result.input(0) : Tensor();
  if (!x.defined() || !pick_the_same(result, x, ours, theirs)) return {};
  return {true, is_unsorted(result) ? kUnsortedNote : kTieNote};
}

}  // namespace opscope
