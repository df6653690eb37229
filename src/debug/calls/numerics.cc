#include <algorithm>
#include <cmath>

#include "debug/calls/calls.h"
#include "debug/numerics/check.h"
#include "debug/numerics/diff.h"
#include "debug/numerics/layers.h"
#include "debug/numerics/renames.h"

namespace opscope {
namespace {

void add_warnings(std::vector<std::string>& all, const std::vector<std::string>& more) {
  for (const std::string& text : more) {
    if (std::ranges::count(all, text) == 0) all.push_back(text);
  }
}

/// One call's share of stored tensors. Its state is what the call before it gave.
class StoredCall final : public TensorSource {
 public:
  StoredCall(TensorSource& all, const Model& model, const Calls& calls, const DiffOptions& options)
      : all_(all), calls_(calls) {
    for (const StatePair& pair : calls.state())
      output_of_[renamed(model.inputs()[pair.input].name, options)] =
          renamed(model.outputs()[pair.output].name, options);
    if (calls.feed())
      logits_name_ = renamed(model.outputs()[calls.feed()->decoder().logits].name, options);
  }

  std::string description() const override { return all_.description(); }

  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    for (const std::string& name : all_.names()) {
      if (const std::size_t at = name.find('@'); at == std::string::npos || name.substr(at) == "@0")
        names.push_back(name.substr(0, at));
    }
    return names;
  }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    std::vector<int64_t> place{calls_.index()};
    place.insert(place.end(), trips.begin(), trips.end());
    Tensor tensor = all_.take(name, place);
    const auto is_it = [&](const auto& pair) { return pair.second == name; };
    if (tensor.defined() && (name == logits_name_ || std::ranges::any_of(output_of_, is_it)))
      given_[calls_.index() % 2][name] = tensor.clone();
    return tensor;
  }

  Tensor input(const std::string& name) override {
    return calls_.index() > 0 && output_of_.contains(name)
               ? given_[(calls_.index() + 1) % 2][output_of_[name]]
               : Tensor();
  }

  /// Undefined if this call has none.
  Tensor take_logits() { return std::exchange(given_[calls_.index() % 2][logits_name_], {}); }

 private:
  TensorSource& all_;
  const Calls& calls_;
  std::map<std::string, std::string> output_of_;
  std::string logits_name_;
  std::array<TensorMap, 2> given_;  // By even and odd calls.
};

std::vector<double> log_probabilities(std::span<const float> logits) {
  const double top = logits[top_token(logits)];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  std::vector<double> logs(logits.begin(), logits.end());
  for (double& log : logs) log -= top + std::log(total);
  return logs;
}

/// The reports of the calls, as one.
class DiffSeries {
 public:
  explicit DiffSeries(Calls& ours) : ours_(ours) {}

  void add(DiffReport call) {
    const int64_t index = ours_.index();
    const auto first_row = std::ssize(whole_.tensors);
    for (TensorDiff& row : call.tensors) row.call = index;
    if (call.amplifier) call.amplifier->row += first_row;
    if (call.first_divergence) {
      call.first_divergence->row += first_row;
      call.first_divergence->call = index;
    }
    if (index == 0) {
      whole_ = std::move(call);
      return;
    }
    whole_.tensors.insert(whole_.tensors.end(), call.tensors.begin(), call.tensors.end());
    add_warnings(whole_.warnings, call.warnings);
    // A node that is wrong by itself counts for more than errors that added up before it.
    const auto is_own = [&](const auto& found) {
      return found && whole_.tensors[found->row].verdict != "inherited";
    };
    if (whole_.first_divergence &&
        (is_own(whole_.first_divergence) || !is_own(call.first_divergence)))
      return;
    whole_.first_divergence = std::move(call.first_divergence);
    whole_.amplifier = std::move(call.amplifier);
    whole_.outputs = std::move(call.outputs);
  }

  /// Returns their top tokens.
  std::vector<int64_t> add_logits(const Tensor& their_logits) {
    const Feed& feed = *ours_.feed();
    DiffReport::Generation& found = generation_;
    found.tokens.resize(feed.batch());
    found.reference_tokens.resize(feed.batch());
    std::vector<int64_t> tops;
    std::array<std::vector<float>, 2> buffers;
    for (int64_t row = 0; row < feed.batch(); ++row) {
      const std::span<const float> a =
          ours_.logits_in(ours_.output(feed.decoder().logits), row, buffers[0]);
      const std::span<const float> b = ours_.logits_in(their_logits, row, buffers[1]);
      if (a.size() != b.size())
        throw invalid("expected the reference to have our vocabulary of {}, found {}", a.size(),
                      b.size());
      const std::vector<double> log_a = log_probabilities(a);
      const std::vector<double> log_b = log_probabilities(b);
      double divergence = 0;
      for (std::size_t i = 0; i < a.size(); ++i) {
        if (log_b[i] != -INFINITY) divergence += std::exp(log_b[i]) * (log_b[i] - log_a[i]);
      }
      divergence = std::isnan(divergence) ? INFINITY : std::max(divergence, 0.0);
      found.kl_divergence += divergence;
      found.max_kl_divergence = std::max(found.max_kl_divergence, divergence);
      found.tokens[row].push_back(top_token(a));
      found.reference_tokens[row].push_back(tops.emplace_back(top_token(b)));
      ++compared_;
      if (found.tokens[row].back() == tops.back()) continue;
      ++unequal_;
      if (!found.first_different_token) found.first_different_token = ours_.index();
    }
    return tops;
  }

  DiffReport finish(const std::set<std::string>& layers) && {
    whole_.worst_layers = worst_layers(whole_.tensors, layers);
    if (compared_ == 0) return std::move(whole_);
    generation_.kl_divergence /= compared_;
    generation_.equal_top_tokens = 1 - unequal_ / compared_;
    whole_.generation = std::move(generation_);
    return std::move(whole_);
  }

 private:
  Calls& ours_;
  DiffReport whole_;
  DiffReport::Generation generation_;
  double compared_ = 0;
  double unequal_ = 0;
};

DiffOptions for_one_call(DiffOptions options) {
  options.progress = {};
  return options;
}

std::vector<std::string> state_names(const Model& model, const Calls& calls) {
  std::vector<std::string> names;
  for (const StatePair& pair : calls.state()) names.push_back(model.inputs()[pair.input].name);
  return names;
}

}  // namespace

CheckReport check_calls(DebugImpl& executor, const CheckOptions& options) {
  Calls calls(executor, debug_calls(options, false));
  CheckReport whole;
  WeightStats weights;
  for_each_call(calls, options, [&](DebugImpl& own) {
    CheckReport call = check_tensors(own, {options.ignore}, nullptr, &weights);
    for (TensorCheck& row : call.tensors)
      whole.tensors.emplace_back(std::move(row)).call = calls.index();
    add_warnings(whole.warnings, call.warnings);
    whole.model = call.model;
    for (const auto member : {&CheckReport::first_inf, &CheckReport::first_nan,
                              &CheckReport::first_nonfinite, &CheckReport::first_bad_scale}) {
      if (!(call.*member) || (whole.*member && !call.found())) continue;
      whole.*member = call.*member;
      (whole.*member)->call = calls.index();
    }
    calls.finish();
    return !whole.found();
  });
  return whole;
}

DiffReport diff_calls(DebugImpl& executor, DebugImpl& reference, const DiffOptions& options) {
  Calls::Options settings = debug_calls(options, false);
  auto ours = std::make_unique<Calls>(executor, settings);
  std::unique_ptr<Calls> theirs;
  const auto open_theirs = [&] {
    within("the reference", [&] { theirs = std::make_unique<Calls>(reference, settings); });
  };
  open_theirs();
  if (ours->picks_one_token() != theirs->picks_one_token()) {
    settings.all_logits = true;
    ours = std::make_unique<Calls>(executor, settings);
    open_theirs();
  }
  DiffSeries series(*ours);
  std::set<std::string> layers;
  for_each_call(*ours, options, [&](DebugImpl& own) {
    DebugImpl& other = prepared(*theirs);
    const std::unique_ptr<TensorSource> source = running_source(other);
    if (ours->index() == 0) layers = quantized_layers(own, *source);
    series.add(diff_with(own, *source, for_one_call(options), nullptr,
                         state_names(executor.model(), *ours)));
    within("the reference", [&] { source->finish(); });
    if (ours->feed()) series.add_logits(theirs->output(theirs->feed()->decoder().logits));
    const int64_t call = ours->index();
    ours->finish();
    std::vector<int64_t> tokens;
    for (int64_t row = 0; ours->feed() && row < ours->feed()->batch(); ++row)
      tokens.push_back(ours->top_tokens().data<int64_t>()[row * ours->count() + call]);
    other.call([&] { theirs->finish(tokens); });
    return true;
  });
  return std::move(series).finish(layers);
}

DiffReport diff_calls(DebugImpl& executor, TensorSource& stored, const DiffOptions& options) {
  Calls ours(executor, debug_calls(options, false));
  StoredCall theirs(stored, executor.model(), ours, options);
  DiffSeries series(ours);
  for_each_call(ours, options, [&](DebugImpl& own) {
    series.add(diff_with(own, theirs, for_one_call(options), nullptr,
                         state_names(executor.model(), ours)));
    const Tensor logits = theirs.take_logits();
    ours.finish(logits.defined() ? series.add_logits(logits) : std::vector<int64_t>());
    return true;
  });
  return std::move(series).finish({});
}

}  // namespace opscope
