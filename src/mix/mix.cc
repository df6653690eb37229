#include "opscope/mix.h"

#include <algorithm>
#include <cmath>

#include "debug/mixing/search.h"
#include "debug/numerics/quantizer.h"
#include "debug/samples/pooling.h"
#include "formats/extensions.h"
#include "formats/model_files.h"
#include "graph/ops/definitions.h"
#include "mix/judge.h"
#include "mix/layer_facts.h"

namespace opscope {
namespace {

/// Of two or three samples, the last is held out.
constexpr int kHeldOutEvery = 4;

class Mixer {
 public:
  Mixer(const Model& original, const MixOptions& options)
      : original_(original),
        options_(options),
        samples_(options.data, original.inputs()),
        judge_(original, options, samples_),
        trials_(options.executor),
        searched_(samples_.size()),
        external_weights_(original.impl().file->has_external_weights) {
    samples_.share(options.inputs);
    if (options.to == "fp16" || options.to == "bf16") {
      lowering_ =
          lower_to_half(original, options.to == "fp16" ? DType::kFloat16 : DType::kBFloat16);
    } else {
      const Model quantized = Model::load(options.to);
      external_weights_ |= quantized.impl().file->has_external_weights;
      lowering_ = lower_as_in(original, quantized);
    }
  }

  MixReport run() {
    report_ = {.model = original_.impl().source, .to = options_.to, .judge = judge_.name()};
    report_.min_sqnr_db = options_.min_sqnr_db;
    DataSet data{options_.data.string(), samples_.size()};
    take_samples(data);

    const Restored none(lowering_->layers().size());
    report_.low_sqnr_db = verdict(none).all.sqnr_db();
    const Profile before = judge_.profile(original_);
    const Profile low = judge_.profile(model(none));
    report_.original_us = before.run.plain_us;
    report_.low_us = low.run.plain_us;
    costs_ = layer_costs(*lowering_, before, low);

    // Even where the samples let it pass, a value that does not fit is not left in float16.
    const LayerGroup forced =
        options_.to == "fp16" ? overflowing_layers(*lowering_, trials_.samples(), options_.executor)
                              : LayerGroup();
    MixSearch search(*lowering_, trials_, costs_.us, forced, options_.progress);
    const Restored start = search.state_of({});
    const double goal = options_.min_sqnr_db;
    report_.reached = search.run(goal, [&](const Restored& state) {
      if (state == start) return verdict(state).all.sqnr_db() >= goal;
      const Tally& score = search.score(state);
      return score.sqnr_db() - margin_db(score) >= goal &&
             verdict(state).searched.sqnr_db() >= goal &&
             !(verdict(state).held_out.sqnr_db() < goal);
    });
    describe_curve(search, start != none);
    finish(search.state_of(search.chosen()), data);
    report_.trials = search.trial_count();
    report_.data = std::move(data);
    return std::move(report_);
  }

 private:
  /// Spread over the whole folder, which may be sorted by class or by length.
  void take_samples(DataSet& data) {
    constexpr int kUsual = 64;
    const int count = samples_.size();
    const int stride = ceil_div(count, kUsual);
    for (int i = 0; i < count && !trials_.is_full(); i += stride) {
      const int every = std::clamp(count, 2, kHeldOutEvery);
      if (i / stride % every == every - 1) continue;
      trials_.add(judge_.expect(i));
      add_names(data.masks, trials_.samples().back().padding.names());
      searched_[i] = true;
    }
    report_.held_out_samples = std::ranges::count(searched_, false);
    if (count == 1)
      report_.warnings.emplace_back("with one sample, none is left to judge the result by");
  }

  Model model(const Restored& state) const { return model_of(lowering_->build(state).file); }

  const Verdict& verdict(const Restored& state) {
    if (const auto known = verdicts_.find(state); known != verdicts_.end()) return known->second;
    return verdicts_[state] = judge_.judge(model(state), searched_);
  }

  void describe_curve(MixSearch& search, bool has_forced) {
    const std::vector<LayerGroup>& chosen = search.chosen();
    Restored earlier(costs_.us.size());
    report_.curve = {{"", 0, search.score(earlier).sqnr_db(), report_.low_us}};
    for (int64_t count = has_forced ? 0 : 1; count <= std::ssize(chosen); ++count) {
      const Restored state = search.state_of({chosen.begin(), chosen.begin() + count});
      LayerGroup added;
      for (int i = 0; i < std::ssize(state); ++i) {
        if (state[i] && !earlier[i]) added.push_back(i);
      }
      if (added.empty()) continue;
      std::ranges::stable_sort(added, {}, [&](int layer) { return -costs_.us[layer]; });
      MixReport::Point point = report_.curve.back();
      const double before = std::exchange(point.sqnr_db, search.score(state).sqnr_db());
      for (const int i : added) {
        const LowLayer& layer = lowering_->layers()[i];
        const ResolvedNode& head = lowering_->graph().nodes[layer.head];
        if (i == added[0]) point.node = head.name;
        const double gain = i == added[0] && point.sqnr_db != before ? point.sqnr_db - before : 0;
        report_.restored.push_back({head.name, head.op->name, gain, costs_.us[i],
                                    std::ssize(report_.curve),
                                    count == 0 ? "overflow" : "accuracy"});
        point.latency_us += costs_.us[i];
        ++point.restored;
        for (const NodeId id : layer.nodes)
          report_.nodes_to_exclude.push_back(lowering_->graph().nodes[id].name);
      }
      report_.curve.push_back(std::move(point));
      earlier = state;
    }
  }

  void finish(const Restored& state, DataSet& data) {
    double flops = 0;
    bool any_low = false;
    bool any_heavy = false;
    for (std::size_t i = 0; i < state.size(); ++i) {
      flops += costs_.flops[i];
      report_.low_share += state[i] ? 0 : costs_.flops[i];
      any_heavy |= lowering_->layers()[i].is_heavy;
      any_low |= !state[i] && lowering_->layers()[i].is_heavy;
    }
    report_.low_share /= std::max(flops, 1.0);
    report_.reached &= any_heavy ? any_low : std::ranges::count(state, false) > 0;
    const Verdict& last = verdict(state);
    report_.sqnr_db = last.all.sqnr_db();
    report_.search_sqnr_db = last.searched.sqnr_db();
    report_.held_out_sqnr_db = last.held_out.sqnr_db();
    data.worst_sample = last.all.output(last.all.worst()).pool.worst_sample;
    if (!report_.reached) return;
    const Model mixed = model(state);
    report_.mixed_us = judge_.profile(mixed).run.plain_us;
    if (options_.to == "bf16") {
      report_.warnings.emplace_back(
          "ONNX Runtime's CPU provider has no bfloat16 arithmetic, and does not load this model");
    }
    if (options_.output.empty()) return;
    write_onnx(mixed.impl().graph(), original_.outputs(), options_.output,
               {.external_weights = external_weights_, .keeps_producer = true});
    report_.output = options_.output.string();
  }

  const Model& original_;
  const MixOptions& options_;
  Samples samples_;
  Judge judge_;
  MixtureTrials trials_;
  std::vector<bool> searched_;  // By sample.
  bool external_weights_;
  std::unique_ptr<Lowering> lowering_;
  LayerCosts costs_;
  std::map<Restored, Verdict> verdicts_;
  MixReport report_;
};

}  // namespace

MixReport mix(const Model& original, const MixOptions& options) {
  return guarded([&] {
    if (options.to != "fp16" && options.to != "bf16" && !std::filesystem::exists(options.to)) {
      throw invalid("to: expected fp16, bf16 or the file of a quantized model, found '{}'",
                    options.to);
    }
    if (options.data.empty()) throw invalid("data: expected a folder of samples, found none");
    if (!std::isfinite(options.min_sqnr_db))
      throw invalid("expected a finite SQNR as the goal, found {}", options.min_sqnr_db);
    if (!options.output.empty()) check_extension(options.output, "onnx", "a mixed model");
    if (original.impl().file->tvm)
      throw unsupported("a TVM graph is only calls into its library, so it cannot be mixed");
    if (original.impl().file->opsets.contains(kTfliteDomain))
      throw unsupported("a mixed model is written as ONNX, so a .tflite model cannot be mixed");
    if (is_quantized(original.impl().graph())) {
      throw invalid("expected the float original, found a quantized model; that goes after --to");
    }
    return Mixer(original, options).run();
  });
}

}  // namespace opscope
