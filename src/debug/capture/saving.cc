#include "debug/capture/saving.h"

#include "debug/calls/calls.h"
#include "debug/capture/capture.h"
#include "formats/dumps/checkpoint_series.h"
#include "formats/dumps/tensor_spool.h"
#include "graph/dims.h"

namespace opscope {

bool is_one_file_dump(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".npz" || extension == ".safetensors" || extension == ".params";
}

void capture_calls(DebugImpl& executor, const CaptureOptions& options,
                   const CallReceiver& receive) {
  if (!makes_calls(options))
    return capture_tensors(executor, options, false,
                           [&](const ObservedTensor& seen) { receive(seen, {}); });
  Calls calls(executor, debug_calls(options, false));
  CaptureOptions each = options;
  each.progress = {};
  for_each_call(calls, options, [&](DebugImpl& own) {
    capture_tensors(own, each, false,
                    [&](const ObservedTensor& seen) { receive(seen, calls.index()); });
    if (options.until) own.run({.replay = true});  // The next call needs all of this one.
    calls.finish();
    return true;
  });
}

int64_t dump_tensors(const std::filesystem::path& path, const CaptureOptions& options,
                     const std::function<void(const CallReceiver&)>& capture) {
  int64_t count = 0;
  const auto check_any = [&] {
    if (count == 0 && !options.only.empty() && !options.ops.empty())
      throw invalid("no tensor both matches {} and comes from {}", quoted_list(options.only),
                    quoted_list(options.ops));
  };
  if (is_one_file_dump(path)) {
    if (options.stats_only)
      throw invalid("statistics go in a manifest; expected a folder, found '{}'", path);
    TensorSpool spool(path);
    capture([&](const ObservedTensor& seen, std::optional<int64_t> call) {
      const FolderEntry entry{.trips = seen.trips, .call = call};
      spool.add(name_with_trips(seen.name(), entry.place()), seen.known.value());
      ++count;
    });
    check_any();
    spool.finish();
    return count;
  }
  FolderWriter writer(path, kDump);
  capture([&](const ObservedTensor& seen, std::optional<int64_t> call) {
    const Tensor value = seen.known.value();
    FolderEntry entry{.name = seen.name(),
                      .node = seen.node().name,
                      .recomputed = seen.recomputed,
                      .trips = seen.trips,
                      .position = (call.value_or(0) << 32) + seen.position,
                      .call = call};
    if (options.stats_only) entry.stats = TensorStats::of(value);
    writer.add(std::move(entry), value);
    ++count;
  });
  check_any();
  writer.finish();
  return count;
}

void save_live_tensors(DebugImpl& executor, const std::filesystem::path& folder, NodeId node) {
  executor.check_inputs();
  FolderWriter writer(folder, kCheckpoint);
  const ResolvedGraph& graph = executor.runner().graph();
  for (const ValueId id : graph.inputs) {
    if (!executor.runner().frame().is_fresh(id)) continue;
    writer.add({.name = graph.values[id].name, .replaced = executor.replacements().contains(id)},
               executor.runner().frame().boundary(id));
  }
  for (const ValueId id : executor.partial_run().run_through(node)) {
    const Value& value = graph.values[id];
    if (!value.name.empty())
      writer.add({value.name, graph.nodes[value.producer].name},
                 executor.partial_run().fetch(id).value);
  }
  writer.finish();
}

void restore_live_tensors(DebugImpl& executor, const std::filesystem::path& folder) {
  const std::unique_ptr<FolderReader> reader = open_newest(folder);
  const ResolvedGraph& graph = executor.graph();
  std::vector<std::pair<std::string, Tensor>> given;  // The inputs, then the replacements.
  std::map<ValueId, Tensor> live;
  for (const FolderEntry& entry : reader->manifest().tensors) {
    const ValueId id = within(folder.string(), [&] { return find_tensor(graph, entry.name); });
    const Tensor tensor = reader->read(entry);
    within(folder.string(),
           [&] { check_fits({entry.name, graph.values[id].dtype}, tensor.type(), "tensor"); });
    if (entry.replaced || graph.values[id].producer == kNone) {
      given.emplace_back(entry.name, tensor);
    } else {
      live[id] = tensor;
    }
  }
  executor.use_replacements({});
  for (const auto& [name, tensor] : given) executor.replace(name, tensor);
  executor.check_inputs();
  within(folder.string(), [&] { executor.partial_run().restore(live); });
}

}  // namespace opscope
