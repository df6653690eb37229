#include "debug/mixing/trials.h"

#include <algorithm>
#include <unordered_set>

#include "debug/capture/capture.h"

namespace opscope {
namespace {

constexpr std::size_t kMostSamples = 48;
constexpr int64_t kMostSampleBytes = 256 << 20;
constexpr int64_t kMostKeptBytes = 512 << 20;

std::vector<std::string> names_read_by(const Node& node) {
  Graph alone;
  alone.nodes = {node};
  return free_names(alone);
}

}  // namespace

void MixtureTrials::add(Expectation sample) {
  for (const auto& input : sample.inputs) sample_bytes_ += input.second.byte_size();
  for (const Tensor& output : sample.outputs) sample_bytes_ += output.byte_size();
  samples_.push_back(std::move(sample));
}

bool MixtureTrials::is_full() const {
  return samples_.size() >= kMostSamples || sample_bytes_ >= kMostSampleBytes;
}

Model MixtureTrials::rest_of(const Mixture& mixture) const {
  const Graph& whole = mixture.file.graph;
  GraphFile file{.graph = {}, .functions = {}, .opsets = mixture.file.opsets};
  Graph& graph = file.graph;
  graph.outputs = whole.outputs;
  std::unordered_set<std::string> needed(whole.outputs.begin(), whole.outputs.end());
  for (auto node = whole.nodes.rbegin(); node != whole.nodes.rend(); ++node) {
    const auto kept = [&](const std::string& name) {
      return std::ranges::count(whole.outputs, name) > 0 ? kept_.end()
                                                         : kept_.find(mixture.signatures.at(name));
    };
    if (std::ranges::any_of(node->outputs, [&](const std::string& name) {
          return needed.contains(name) && kept(name) == kept_.end();
        })) {
      graph.nodes.push_back(*node);
      for (std::string& name : names_read_by(*node)) needed.insert(std::move(name));
      continue;
    }
    for (const std::string& name : node->outputs) {
      if (needed.contains(name)) graph.inputs.push_back({{name, kept(name)->second.dtype}, {}});
    }
  }
  std::ranges::reverse(graph.nodes);
  for (Declaration input : whole.inputs) {
    input.shape.reset();  // Which spares loading its trials of symbolic dimensions.
    if (needed.contains(input.name)) graph.inputs.push_back(std::move(input));
  }
  for (const auto& weight : whole.constants) {
    if (needed.contains(weight.first)) graph.constants.insert(weight);
  }
  return model_of(std::move(file));
}

TensorMap MixtureTrials::inputs_of(const Model& rest, const Mixture& mixture,
                                   std::size_t sample) const {
  TensorMap inputs;
  for (const TensorInfo& input : rest.inputs()) {
    const auto given = samples_[sample].inputs.find(input.name);
    if (given != samples_[sample].inputs.end()) {
      inputs.insert(*given);
    } else if (const auto kept = kept_.find(mixture.signatures.at(input.name));
               kept != kept_.end()) {
      inputs[input.name] = kept->second.by_sample[sample];
    }
  }
  return inputs;
}

void MixtureTrials::run(const Mixture& mixture, Tally& tally) const {
  const Model rest = rest_of(mixture);
  GraphExecutor executor(rest, options_);
  for (std::size_t i = 0; i < samples_.size(); ++i)
    tally.add(samples_[i], outputs_for(executor, inputs_of(rest, mixture, i), rest.outputs()));
}

// Only what a step stores is kept, so that starting there splits no fusion. Any choice among those
// gives the same results: a trial goes back until it finds one.
void MixtureTrials::settle(const Mixture& mixture) {
  std::unordered_set<std::uint64_t> present;
  for (const auto& entry : mixture.signatures) present.insert(entry.second);
  std::erase_if(kept_, [&](const auto& entry) { return !present.contains(entry.first); });
  int64_t room = kMostKeptBytes;
  for (const auto& entry : kept_) {
    for (const Tensor& tensor : entry.second.by_sample) room -= tensor.byte_size();
  }

  const Model rest = rest_of(mixture);
  DebugExecutor executor(rest, options_);
  DebugImpl& impl = DebugImpl::of(executor);
  const auto give = [&](std::size_t sample) {
    for (const auto& [name, tensor] : inputs_of(rest, mixture, sample))
      executor.set_input(name, tensor);
  };
  give(0);
  std::vector<std::pair<std::string, int64_t>> stored;
  int64_t wanted = 0;
  for (const StepInfo& step : executor.plan().steps) {
    for (const StepTensor& output : step.outputs) {
      const DType dtype = output.type.dtype;
      const auto id = impl.graph().by_name.find(output.name);
      if (step.nodes.empty() || !step.parent.empty() || id == impl.graph().by_name.end() ||
          !(is_float(dtype) || size_of(dtype) == 1) ||
          impl.runner().program().decides_shape[id->second] ||
          impl.graph().values[id->second].kind != ValueKind{} ||
          output.name.find_first_of("*?") != std::string::npos)
        continue;
      wanted += stored.emplace_back(output.name, byte_count(output.type) * samples_.size()).second;
    }
  }
  // Short of room, it keeps a few neighbours at a time, which are the likeliest to cut the graph.
  constexpr int kNeighbours = 3;
  const int64_t period =
      kNeighbours * ceil_div(std::max<int64_t>(wanted, 1), std::max<int64_t>(room, 1));
  CaptureOptions options;
  for (int64_t i = 0; i < std::ssize(stored); ++i) {
    if (i % period >= period - kNeighbours) options.only.push_back(stored[i].first);
  }
  if (options.only.empty()) return;
  std::unordered_map<std::uint64_t, Kept> fresh;
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    give(sample);
    executor.capture(
        [&](CapturedTensor tensor) {
          const auto signature = mixture.signatures.find(tensor.name);
          if (signature == mixture.signatures.end()) return;
          room -= tensor.value.byte_size();
          if (room < 0) return;
          Kept& kept =
              fresh.try_emplace(signature->second, Kept{tensor.value.dtype(), {}}).first->second;
          kept.by_sample.push_back(std::move(tensor.value));
        },
        options);
  }
  std::erase_if(
      fresh, [&](const auto& entry) { return entry.second.by_sample.size() != samples_.size(); });
  kept_.merge(fresh);
}

}  // namespace opscope
