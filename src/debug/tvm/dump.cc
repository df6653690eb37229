// The folder of TVM's debugger.
#include <cmath>
#include <nlohmann/json.hpp>

#include "debug/tvm/view.h"
#include "executor/executor_impl.h"
#include "formats/dumps/tensor_folder.h"
#include "formats/dumps/tensor_spool.h"
#include "opscope/tvm.h"

namespace opscope::tvm {
namespace {

std::string graph_dump(const TvmGraph& view) {
  Json graph = Json::parse(view.json);
  for (std::size_t id = 0; id < view.nodes.size(); ++id) {
    Json& node = graph["nodes"][id];
    if (node.contains("attr")) node["attrs"] = node["attr"];
    node["op"] = view.nodes[id].index < 0 ? Json("param") : node["attrs"]["func_name"];
    if (view.nodes[id].index < 0) node["inputs"] = Json::array();
    for (Json& input : node["inputs"]) input = view.nodes[input[0].get<std::size_t>()].name;
    const TensorType& type = view.nodes[id].outputs[0].type;
    if (!node["attrs"].is_object()) node["attrs"] = Json::object();
    node["attrs"]["T"] = "type: " + to_string(type.dtype);
    node["shape"] = type.shape;
  }
  return graph.dump(4);
}

/// The nodes' mean times, laid end to end.
std::string execution_trace(const TvmGraph& view, const std::vector<const StepTiming*>& steps) {
  OrderedJson events = OrderedJson::array();
  double us = 0;
  for (std::size_t id = 0; id < steps.size(); ++id) {
    events.push_back(
        {{"name", view.nodes[id].name}, {"ph", "B"}, {"pid", 1}, {"tid", 1}, {"ts", us}});
    if (steps[id]) us += std::fmax(Statistics::of(steps[id]->samples_us).mean_us, 0);
    events.push_back(
        {{"name", view.nodes[id].name}, {"ph", "E"}, {"pid", 1}, {"tid", 1}, {"ts", us}});
  }
  return format_json({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}});
}

void write_tensors(DebugExecutor& executor, const TvmGraph& view, const CaptureOptions& options,
                   const std::filesystem::path& path) {
  std::map<std::string, std::string> keys;
  for (std::size_t id = 0; id < view.nodes.size(); ++id) {
    for (std::size_t i = 0; i < view.nodes[id].outputs.size(); ++i) {
      keys[view.nodes[id].outputs[i].tensor] =
          strf("{}____topo-index:{}____output-num:{}", view.nodes[id].name, id, i);
    }
  }
  TensorSpool spool(path);
  executor.capture(
      [&](const CapturedTensor& tensor) { spool.add(keys.at(tensor.name), tensor.value); },
      options);
  if (options.only.empty() && options.ops.empty() && !options.until) {
    for (const int id : view.arguments) {
      const std::string& name = view.nodes[id].outputs[0].tensor;
      spool.add(keys.at(name), executor.get_tensor(name));
    }
  }
  spool.finish();
}

}  // namespace

std::filesystem::path dump(DebugExecutor& executor, const std::filesystem::path& root,
                           const CaptureOptions& options) {
  return guarded([&] {
    const std::shared_ptr<const TvmGraph>& view = executor.model().impl().file->tvm;
    if (!view)
      throw invalid(
          "expected a graph compiled by TVM for its debugger's folder, found another kind");
    if (options.stats_only)
      throw invalid("TVM's debugger's folder holds values; expected another format for statistics");
    const Device* device = executor.impl().target().device();
    std::filesystem::path folder =
        root / (device ? "_tvmdbg_device_CUDA_" + std::string(split(device->name(), ':').back())
                       : "_tvmdbg_device_CPU_0");
    FolderWriter writer(folder, "tvm-dump");
    const TimingReport timing =
        executor.run_individual({.number = 10, .repeat = 1, .min_repeat_ms = 1});
    writer.add_files([&](const std::filesystem::path& staging) {
      write_file(staging / "_tvmdbg_graph_dump.json", graph_dump(*view));
      write_file(staging / "_tvmdbg_execution_trace.json",
                 execution_trace(*view, steps_by_node(executor.model(), *view, timing.steps)));
      write_tensors(executor, *view, options, staging / "output_tensors.params");
    });
    writer.finish();
    return folder;
  });
}

}  // namespace opscope::tvm
