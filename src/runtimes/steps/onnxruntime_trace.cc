#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"
#include "runtime/watch.h"
#include "runtimes/steps/kernel_log.h"

namespace opscope {
namespace {

constexpr std::string_view kKernelSuffix = "_kernel_time";

/// From a list such as [{"float": [1, 3]}]. It ends at the first type that opscope lacks.
std::vector<TensorType> types_in(const JsonField& args, const char* key) {
  static const std::map<std::string, DType> dtypes{
      {"float", DType::kFloat32},     {"double", DType::kFloat64}, {"float16", DType::kFloat16},
      {"bfloat16", DType::kBFloat16}, {"bool", DType::kBool},      {"int8", DType::kInt8},
      {"uint8", DType::kUInt8},       {"int16", DType::kInt16},    {"uint16", DType::kUInt16},
      {"int32", DType::kInt32},       {"int64", DType::kInt64}};
  std::vector<TensorType> types;
  for (const JsonField& entry : args.elements(key)) {
    for (const auto& [name, shape] : entry.members()) {
      if (!dtypes.contains(name)) return types;
      types.push_back({dtypes.at(name), shape.integers()});
    }
  }
  return types;
}

std::string precision_in(const ForeignKernel& kernel) {
  const std::string& op = kernel.op;
  if (op.starts_with("DynamicQuantize") && op != "DynamicQuantizeLinear") return "int8";
  if (kernel.input_types.empty()) return "";
  switch (kernel.input_types[0].dtype) {
    case DType::kInt8:
    case DType::kUInt8: return op == "DequantizeLinear" ? "fp32" : "int8";
    case DType::kFloat32: return "fp32";
    case DType::kFloat16: return "fp16";
    case DType::kBFloat16: return "bf16";
    default: return "";
  }
}

class TraceReader {
 public:
  TraceReader(const Graph* optimised, KernelLog& log) : log_(log) {
    if (optimised) add_nodes(*optimised, true);
  }

  // An event is written as it ends, so a run's comes after those of its kernels.
  void take(const JsonField& event) {
    const std::string name = event.text("name");
    const std::string category = event.text("cat");
    const bool is_kernel = category == "Node" && name.ends_with(kKernelSuffix);
    if (!is_kernel && (category != "Session" || name != "model_run")) return;
    Event read{event.at("tid").integer(), event.at("ts").real(), event.at("dur").real()};
    if (!is_kernel) return end_run(read);
    const JsonField args = event.at("args");
    read.key = name + args.text("node_index");
    read.holds_graphs = std::ranges::count(kHolders, args.text("op_name")) > 0;
    if (!log_.by_key.contains(read.key) && !described_.contains(read.key))
      described_[read.key] = describe(name.substr(0, name.size() - kKernelSuffix.size()), args);
    pending_.push_back(std::move(read));
  }

 private:
  static constexpr std::array kHolders{
      "If",         "Loop",         "Scan",     "SequenceMap",
      "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"};

  struct Event {
    std::int64_t thread = 0;
    double start_us = 0;
    double us = 0;
    std::string key{};
    bool holds_graphs = false;
  };

  void add_nodes(const Graph& graph, bool is_main) {
    for (const Node& node : graph.nodes) {
      if (!node.name.empty()) named_.emplace(node.name, &node);
      if (node.name.empty() && is_main) unnamed_[node.op].push_back(&node);
      for (const auto& entry : node.attrs.entries()) {
        if (const auto* body = std::get_if<GraphPtr>(&entry.second)) add_nodes(**body, false);
      }
    }
  }

  static ForeignKernel describe(const std::string& name, const JsonField& args) {
    ForeignKernel kernel{.name = name,
                         .op = args.text("op_name"),
                         .kernel = args.text("op_name"),
                         .provider = args.text("provider"),
                         .input_types = types_in(args, "input_type_shape"),
                         .output_types = types_in(args, "output_type_shape")};
    kernel.precision = precision_in(kernel);
    if (name.ends_with("_nchwc") || name.find("_nchwc_token") != std::string::npos)
      kernel.kernel = "nchwc." + kernel.op;
    return kernel;
  }

  /// The graph is saved in the order in which it runs, which tells nodes without names apart.
  ForeignKernel placed(ForeignKernel kernel, int parent) {
    kernel.parent = parent;
    const Node* node = named_.contains(kernel.name) ? named_[kernel.name] : nullptr;
    if (std::deque<const Node*>& left = unnamed_[kernel.op];
        !node && parent == kNone && !left.empty()) {
      node = left.front();
      left.pop_front();
    }
    if (node) std::tie(kernel.inputs, kernel.outputs) = std::tie(node->inputs, node->outputs);
    return kernel;
  }

  void end_run(const Event& whole) {
    // Several threads may each be in a run; but the parallel executor has other threads do its
    // work.
    const bool has_own = std::ranges::count(pending_, whole.thread, &Event::thread) > 0;
    std::vector<Event> events;
    std::erase_if(pending_, [&](const Event& event) {
      if (!has_own || event.thread == whole.thread) events.push_back(event);
      return !has_own || event.thread == whole.thread;
    });
    std::ranges::stable_sort(events, {}, [](const Event& event) {
      return std::pair(event.start_us, event.holds_graphs ? -event.us : 0);
    });
    KernelLog::Run& run = log_.runs.emplace_back(KernelLog::Run{whole.us});
    std::vector<std::size_t> open;
    for (const Event& event : events) {
      const double start_us = event.start_us - whole.start_us;
      while (!open.empty() &&
             run.calls[open.back()].start_us + run.calls[open.back()].us <= start_us)
        open.pop_back();
      const int parent = open.empty() ? kNone : run.calls[open.back()].kernel;
      if (!open.empty()) {
        double& own_us = run.calls[open.back()].own_us;
        own_us = std::max(own_us - event.us, 0.0);
      }
      const int kernel =
          log_.kernel_for(event.key, [&] { return placed(described_.at(event.key), parent); });
      if (event.holds_graphs) open.push_back(run.calls.size());
      run.calls.push_back({kernel, start_us, event.us, event.us});
    }
  }

  KernelLog& log_;
  std::unordered_map<std::string, const Node*> named_;
  std::map<std::string, std::deque<const Node*>> unnamed_;  // By op.
  std::unordered_map<std::string, ForeignKernel> described_;
  std::vector<Event> pending_;
};

}  // namespace

void read_onnxruntime_trace(std::string_view text, const Graph* optimised, KernelLog& log) {
  TraceReader reader(optimised, log);
  std::size_t count = 0;
  try {  // An event at a time, since a trace may hold a million.
    const Json rest =
        Json::parse(to_utf8(text), [&](int depth, Json::parse_event_t kind, const Json& value) {
          if (depth != 1 || kind != Json::parse_event_t::object_end) return true;
          poll_watcher();
          reader.take(JsonField(value, strf("[{}]", count++)));
          return false;
        });
  } catch (const Json::exception& error) {
    throw invalid("expected ONNX Runtime's trace, found text that is cut short or is not JSON: {}",
                  error.what());
  }
}

}  // namespace opscope
