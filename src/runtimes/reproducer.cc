// RuntimeExecutor::extract.
#include "debug/capture/saving.h"
#include "debug/numerics/tensor_error.h"
#include "formats/tensor_formats.h"
#include "runtime/log.h"
#include "runtimes/steps/runtime_steps.h"

namespace opscope {
namespace {

constexpr const char* kScriptStart =
    R"("""Holds a runtime's outputs for a small model against those that it should give."""

import sys
from pathlib import Path

import numpy as np

here = Path(__file__).parent
model = str(here / {})
inputs = dict(np.load(here / {}))
expected = dict(np.load(here / {}))

)";

constexpr const char* kScriptEnd = R"(
wrong = False
for name, want in expected.items():
    got, want = np.asarray(outputs[name], np.float64), want.astype(np.float64)
    scale = np.sqrt(np.mean(want[np.isfinite(want)] ** 2)) if np.isfinite(want).any() else 0
    if got.shape != want.shape:
        print(f"{{name}}: expected the shape {{want.shape}}, got {{got.shape}}")
    elif not (close := np.isclose(got, want, rtol={0:g}, atol={0:g} * scale, equal_nan=True)).all():
        at = np.argmax(np.where(close, -1, np.nan_to_num(np.abs(got - want), nan=np.inf)))
        print(f"{{name}}: {{np.sum(~close)}} of {{close.size}} elements differ; at index {{at}},",
              f"expected {{want.flat[at]:.7g}}, got {{got.flat[at]:.7g}}")
    else:
        continue
    wrong = True
print("wrong" if wrong else "right")
sys.exit(int(wrong))
)";

/// These nodes, the others of their steps, and the DequantizeLinear nodes that those take in.
std::vector<std::string> with_their_steps(RuntimeExecutor::Impl& runtime,
                                          const ResolvedGraph& graph,
                                          const std::vector<NodeId>& nodes) {
  std::set<std::string> names;
  for (const NodeId node : nodes) names.insert(graph.nodes[node].name);
  if (Session session(runtime, {}, true); session.about().profiles) {
    KernelLog log;
    session.run();
    read_session_profile(session, log);
    const SourceGraph& source = runtime.model.graph();
    for (const Traced& traced : trace_to_nodes(source, log.kernels)) {
      if (std::ranges::none_of(traced.nodes,
                               [&](int node) { return names.contains(source[node].name); }))
        continue;
      for (const int node : traced.nodes) {
        if (source[node].parent == kNone && !source[node].is_passive)
          names.insert(source[node].name);
      }
    }
  }
  std::vector<std::string> all(names.begin(), names.end());
  for (const std::string& name : names) {
    for (const ValueId input : graph.nodes[find_node(graph, name)].inputs) {
      const NodeId dequantizer = input == kNone ? kNone : dequantizer_of(graph, input);
      if (dequantizer != kNone) all.push_back(graph.nodes[dequantizer].name);
    }
  }
  return all;
}

std::string python_string(const std::filesystem::path& file) {
  return Json(file.filename().string()).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::vector<std::filesystem::path> RuntimeExecutor::extract(const std::filesystem::path& path,
                                                            const ExtractOptions& options) {
  return guarded([&] {
    impl_->model.expect_whole("extract");
    if (options.json || lower_case(path.extension().string()) == ".json")
      throw invalid("expected ONNX for another runtime's reproducer, found JSON");
    impl_->check_inputs();
    DebugExecutor own(impl_->model.runnable({}, {}));
    for (const auto& [name, value] : impl_->inputs) own.set_input(name, value);
    DebugImpl& executor = DebugImpl::of(own);
    ExtractOptions chosen = options;
    if (options.nodes.empty() && options.to.name.empty() && !options.to.index) {
      const DiffReport report = diff(own);
      if (!report.first_divergence)
        throw invalid(
            "expected a node to extract, found none named, and none that differs from opscope's "
            "kernels");
      chosen.nodes = report.first_divergence->nodes;
    }
    chosen.nodes =
        with_their_steps(*impl_, executor.graph(), nodes_to_extract(executor.graph(), chosen));

    Session session(*impl_);
    const std::string& precision = session.about().precision;
    const double rtol = precision == "bf16"                        ? 8e-2
                        : precision.empty() || precision == "fp32" ? 1e-4
                                                                   : 1e-2;
    const auto script = [&](const std::vector<std::filesystem::path>& files) {
      if (files[1].extension() != ".npz" || files[2].extension() != ".npz")
        throw unsupported(
            "expected tensors of NumPy's dtypes around the nodes, for the script to read");
      return strf(kScriptStart, python_string(files[0]), python_string(files[1]),
                  python_string(files[2])) +
             session.script() + strf(kScriptEnd, rtol);
    };
    std::vector<std::filesystem::path> files =
        executor.call([&] { return extract_nodes(executor, path, chosen, script); });

    RuntimeExecutor::Impl small(files[0], impl_->options, {});
    small.inputs = map_tensors(files[1]);
    Session again(small);
    again.run();
    const TensorMap found = again.tensors();
    const bool is_right = std::ranges::all_of(map_tensors(files[2]), [&](const auto& entry) {
      const Tensor& value = found.at(entry.first);
      return value.shape() == entry.second.shape() &&
             measure_error(value, entry.second, 0, false).needed_rtol <= rtol;
    });
    if (is_right)
      log_at(LogLevel::kWarn, "by themselves, these nodes show no fault on {}",
             session.about().runtime.name);
    return files;
  });
}

}  // namespace opscope
