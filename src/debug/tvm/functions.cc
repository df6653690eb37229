// TVM's functions by name.
#include <algorithm>
#include <cmath>

#include "debug/tvm/view.h"
#include "formats/tensor_formats.h"
#include "opscope/tvm.h"

namespace opscope::tvm {
namespace {

/// One call, with its checked arguments.
class Call {
 public:
  Call(DebugExecutor& executor, const TvmGraph& view, const std::vector<Value>& arguments)
      : executor_(executor), view_(view), arguments_(arguments) {}

  Value set_input() {
    expect_count({2});
    const std::string name = input_name();
    executor_.set_input(name, get<Tensor>(1, "a tensor"));
    return {};
  }

  Value get_input() {
    expect_count({1});
    return executor_.get_tensor(input_name());
  }

  Value get_input_index() {
    expect_count({1});
    for (int64_t i = 0; i < std::ssize(view_.arguments); ++i) {
      if (view_.nodes[view_.arguments[i]].outputs[0].tensor == get<std::string>(0, "a name"))
        return i;
    }
    return int64_t{-1};
  }

  Value get_num_inputs() { return std::ssize(view_.arguments); }
  Value get_num_outputs() { return std::ssize(executor_.outputs()); }

  Value load_params() {
    expect_count({1});
    const TensorMap params =
        read_tvm_params({get<std::string>(0, "the bytes of a .params file"), nullptr});
    if (!params.empty()) executor_.load_params(params);
    return {};
  }

  Value run() {
    expect_count({0});
    executor_.run();
    return {};
  }

  Value get_output() {
    expect_count({1, 2});
    return deliver(is_name(0) ? executor_.get_output(get<std::string>(0, ""))
                              : executor_.get_output(get<int64_t>(0, "an index or a name")));
  }

  Value execute_node() {
    expect_count({1});
    if (const TvmGraph::Node& found = node(); found.index >= 0)
      executor_.execute_node(unique_name(found));
    return {};
  }

  Value get_node_output() {
    expect_count({2});
    const TvmGraph::Node& found = node();
    return executor_.get_tensor(found.outputs[index(1, found.outputs.size(), "output")].tensor);
  }

  Value debug_get_output() {
    expect_count({1, 2});
    return deliver(executor_.get_tensor(node().outputs[0].tensor));
  }

  /// With three arguments, text as in TVM 0.8: a mean in seconds for each node. With more, bytes.
  Value run_individual() {
    expect_count({3, 5, 6});
    const TimingOptions options = timing_options(0);
    const TimingReport report = time_nodes(options);
    const auto count = std::ssize(view_.nodes);
    std::string result = arguments_.size() == 3
                             ? ""
                             : std::string(reinterpret_cast<const char*>(&count), sizeof(count));
    for (const StepTiming* step : steps_by_node(executor_.model(), view_, report.steps)) {
      const std::vector<double> seconds = seconds_of(step, options.repeat);
      result += arguments_.size() == 3 ? strf("{:g},", Statistics::of(seconds).mean_us)
                                       : bytes_of(seconds);
    }
    return result;
  }

  Value run_individual_node() {
    expect_count({6, 7});
    const TvmGraph::Node& found = node();
    TimingOptions options = timing_options(1);
    if (found.index < 0) return bytes_of(seconds_of(nullptr, options.repeat));
    options.node = unique_name(found);
    const TimingReport report = time_nodes(options);
    return bytes_of(seconds_of(report.steps.empty() ? nullptr : &report[0], options.repeat));
  }

  Value profile() {
    expect_count({0, 1});
    if (!arguments_.empty())
      get<std::monostate>(0, "null; DebugExecutor::profile takes collectors");
    return executor_.profile();
  }

  Value profile_rpc() {
    expect_count({0});
    return to_json(executor_.model(), executor_.profile());
  }

 private:
  void expect_count(std::initializer_list<std::size_t> counts) const {
    if (std::count(counts.begin(), counts.end(), arguments_.size()) > 0) return;
    std::vector<std::string> choices;
    for (const std::size_t count : counts) choices.push_back(std::to_string(count));
    throw invalid("expected {} arguments, found {}", join(choices, " or "), arguments_.size());
  }

  template <class T>
  const T& get(std::size_t position, std::string_view what) const {
    if (const T* value = std::get_if<T>(&arguments_[position])) return *value;
    throw invalid("argument {}: expected {}", position, what);
  }

  bool is_name(std::size_t position) const {
    return std::holds_alternative<std::string>(arguments_[position]);
  }

  std::size_t index(std::size_t position, std::size_t count, std::string_view noun) const {
    const int64_t value = get<int64_t>(position, "an integer");
    if (value >= 0 && static_cast<std::size_t>(value) < count) return value;
    throw invalid("{} {} is out of range; there are {}", noun, value, count);
  }

  std::string input_name() const {
    if (is_name(0)) return get<std::string>(0, "");
    return view_.nodes[view_.arguments[index(0, view_.arguments.size(), "input")]]
        .outputs[0]
        .tensor;
  }

  const std::string& unique_name(const TvmGraph::Node& found) const {
    return found.index < 0 ? found.outputs[0].tensor
                           : executor_.model().impl().graph().nodes[found.index].name;
  }

  /// By id, by our unique name, or as TVM does by the first that has the name in the file.
  const TvmGraph::Node& node() const {
    if (!is_name(0)) return view_.nodes[index(0, view_.nodes.size(), "node")];
    const auto& name = get<std::string>(0, "");
    for (const TvmGraph::Node& each : view_.nodes) {
      if (each.name == name || unique_name(each) == name) return each;
    }
    throw invalid("the model has no node '{}'", name);
  }

  /// Into the second argument, if there is one.
  Value deliver(const Tensor& value) const {
    if (arguments_.size() == 1) return value;
    const auto& destination = get<Tensor>(1, "a tensor");
    if (!destination.defined() || destination.type() != value.type())
      throw invalid("expected a tensor of {} to fill, found {}", value.type(), destination.type());
    std::memcpy(destination.raw_data(), value.raw_data(), value.byte_size());
    return {};
  }

  TimingOptions timing_options(std::size_t first) const {
    const auto number = [&](std::size_t position, const char* name, int least) {
      const int64_t value = get<int64_t>(position, "an integer");
      if (value >= least && value <= INT32_MAX) return static_cast<int>(value);
      throw invalid("{}: expected {} or more, found {}", name, least, value);
    };
    TimingOptions options{number(first, "number", 1), number(first + 1, "repeat", 1),
                          static_cast<double>(number(first + 2, "min_repeat_ms", 0))};
    const std::size_t count = arguments_.size() - first;
    if (count == 3) {
      options.mode = TimingMode::kInOrder;
      return options;
    }
    if (count == 6 && number(first + 3, "limit_zero_time_iterations", 0) == 0)
      options.min_repeat_ms = 0;
    options.cooldown_ms = number(arguments_.size() - 2, "cooldown_interval_ms", 0);
    options.cooldown_every = number(arguments_.size() - 1, "repeats_to_cooldown", 1);
    return options;
  }

  /// TVM has a row for each node, so a composite's gets the times of its parts.
  TimingReport time_nodes(const TimingOptions& options) {
    TimingReport report = executor_.run_individual(options);
    std::map<std::string, std::vector<double>*> samples;
    for (StepTiming& step : report.steps) {
      samples[step.name] = &step.samples_us;
      if (step.part_of.empty()) continue;
      std::vector<double>& whole = *samples.at(step.part_of);
      for (std::size_t i = 0; i < std::min(whole.size(), step.samples_us.size()); ++i)
        whole[i] += step.samples_us[i];
    }
    return report;
  }

  static std::vector<double> seconds_of(const StepTiming* step, int repeat) {
    std::vector<double> seconds = step ? step->samples_us : std::vector<double>();
    for (double& value : seconds) value /= 1e6;
    seconds.resize(repeat);
    return seconds;
  }

  static std::string bytes_of(const std::vector<double>& numbers) {
    return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)};
  }

  DebugExecutor& executor_;
  const TvmGraph& view_;
  const std::vector<Value>& arguments_;
};

}  // namespace

std::shared_ptr<const TvmGraph> view_of(const Model& model) {
  if (model.impl().file->tvm) return model.impl().file->tvm;
  auto view = std::make_shared<TvmGraph>();
  const ResolvedGraph& graph = model.impl().graph();
  for (const ResolvedNode& node : graph.nodes) {
    view->nodes.push_back({node.name, {}, static_cast<int>(view->nodes.size())});
    for (const ValueId id : node.outputs)
      view->nodes.back().outputs.push_back({graph.values[id].name, {graph.values[id].dtype}});
  }
  for (const TensorInfo& input : model.inputs()) {
    view->arguments.push_back(static_cast<int>(view->nodes.size()));
    view->nodes.push_back({input.name, {{input.name, {input.dtype}}}});
  }
  return view;
}

Function get_function(DebugExecutor& executor, const std::string& name) {
  static const std::map<std::string, Value (Call::*)()> functions{
      {"set_input", &Call::set_input},
      {"get_input", &Call::get_input},
      {"get_input_index", &Call::get_input_index},
      {"get_num_inputs", &Call::get_num_inputs},
      {"get_num_outputs", &Call::get_num_outputs},
      {"load_params", &Call::load_params},
      {"run", &Call::run},
      {"get_output", &Call::get_output},
      {"execute_node", &Call::execute_node},
      {"get_node_output", &Call::get_node_output},
      {"debug_get_output", &Call::debug_get_output},
      {"run_individual", &Call::run_individual},
      {"run_individual_node", &Call::run_individual_node},
      {"profile", &Call::profile},
      {"profile_rpc", &Call::profile_rpc}};
  const auto found = functions.find(name);
  if (found == functions.end())
    throw invalid("unknown function '{}'; expected one of {}", name,
                  join(keys_of(functions), ", "));
  return {[&executor, name, view = view_of(executor.model()),
           member = found->second](const std::vector<Value>& arguments) {
    return within(name, [&] { return (Call(executor, *view, arguments).*member)(); });
  }};
}

}  // namespace opscope::tvm
