#include "mix/layer_facts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "debug/samples/over_samples.h"

namespace opscope {
namespace {

/// Shares out each step's amount among the heavy layers in it, or else among the light ones.
template <class Amount>
std::vector<double> by_layer(const Lowering& lowering, const std::map<std::string, int>& layer_of,
                             const Profile& profile, const Amount& amount) {
  std::vector<double> amounts(lowering.layers().size());
  for (const StepProfile& step : profile.steps) {
    std::set<int> layers;
    for (const std::string& node : step.nodes.empty() ? std::vector{step.part_of} : step.nodes) {
      if (const auto found = layer_of.find(node); found != layer_of.end())
        layers.insert(found->second);
    }
    const auto is_heavy = [&](int layer) { return lowering.layers()[layer].is_heavy; };
    if (std::ranges::any_of(layers, is_heavy)) std::erase_if(layers, std::not_fn(is_heavy));
    for (const int layer : layers)
      amounts[layer] += std::fmax(amount(step), 0) / static_cast<double>(layers.size());
  }
  return amounts;
}

}  // namespace

LayerCosts layer_costs(const Lowering& lowering, const Profile& original, const Profile& low) {
  // A difference of two timings may be nothing, or less. So a layer costs at least this share of
  // its float time: a CPU is no faster in 16 bits, but the device that the model is for will be.
  constexpr double kLeastShare = 0.25;
  // These shares of a heavy layer's mean come on top, for the conversions around it and for what
  // its weights push out of the caches. Whole runs of MiniLM showed about that much.
  constexpr double kHeavyOverhead = 1;
  constexpr double kLightOverhead = 0.01;

  const std::vector<LowLayer>& layers = lowering.layers();
  std::map<std::string, int> in_original;
  std::map<std::string, int> in_low;
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const NodeId id : layers[i].nodes) in_original.emplace(lowering.graph().nodes[id].name, i);
    for (const std::string& name : layers[i].low_nodes) in_low.emplace(name, i);
  }
  const auto time = [](const StepProfile& step) { return step.median_us; };
  LayerCosts costs{by_layer(lowering, in_original, original, time),
                   by_layer(lowering, in_original, original, [](const StepProfile& step) {
                     return static_cast<double>(step.flops);
                   })};
  const std::vector<double> low_us = by_layer(lowering, in_low, low, time);
  for (std::size_t i = 0; i < layers.size(); ++i)
    costs.us[i] = std::max(costs.us[i] - low_us[i], kLeastShare * costs.us[i]);
  const auto heavy = std::max<int64_t>(std::ranges::count_if(layers, &LowLayer::is_heavy), 1);
  const double mean =
      std::max(std::reduce(costs.us.begin(), costs.us.end()) / static_cast<double>(heavy), 0.01);
  for (std::size_t i = 0; i < layers.size(); ++i)
    costs.us[i] += mean * (layers[i].is_heavy ? kHeavyOverhead : kLightOverhead);
  return costs;
}

LayerGroup overflowing_layers(const Lowering& lowering, const std::vector<Expectation>& samples,
                              ExecutorOptions options) {
  constexpr double kLargestSafe = 65504 / 1.5;  // With room for inputs that no sample is like.
  const ResolvedGraph& graph = lowering.graph();
  std::vector<bool> overflows(graph.values.size());
  const auto note = [&](ValueId id, const Tensor& tensor) {
    if (overflows[id] || tensor.dtype() != DType::kFloat32) return;
    overflows[id] = std::ranges::any_of(tensor.data<float>(), [](float value) {
      return std::abs(value) > kLargestSafe && std::isfinite(value);
    });
  };
  for (const auto& [id, weight] : graph.constants) note(id, weight->dense());
  options.fuse = false;
  DebugExecutor executor(lowering.original(), options);
  for (const Expectation& sample : samples) {
    give_sample(executor, sample.inputs);
    for (const auto& [name, tensor] : sample.inputs) note(graph.by_name.at(name), tensor);
    executor.capture([&](const CapturedTensor& tensor) {
      if (const auto id = graph.by_name.find(tensor.name); id != graph.by_name.end())
        note(id->second, tensor.value);
    });
  }
  LayerGroup group;
  for (int i = 0; i < std::ssize(lowering.layers()); ++i) {
    const ResolvedNode& node = graph.nodes[lowering.layers()[i].head];
    const auto is_over = [&](ValueId id) { return id != kNone && overflows[id]; };
    if (std::ranges::any_of(node.inputs, is_over) || std::ranges::any_of(node.outputs, is_over))
      group.push_back(i);
  }
  return group;
}

}  // namespace opscope
