// Uses the whole public API of version 1. Its arguments are this folder, an empty one, and perhaps
// the address of a server.
#include <opscope/opscope.h>

#include <cmath>
#include <iostream>
#include <sstream>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

namespace {

using namespace opscope;
namespace fs = std::filesystem;
using Floats = std::vector<float>;

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// For members that need only exist.
template <class... T>
void use(const T&... /*values*/) {}

Floats values(const Tensor& tensor) {
  return {tensor.data<float>().begin(), tensor.data<float>().end()};
}

template <class Report>
void use_report(const Report& report) {
  EXPECT(!report.to_table({.width = 80, .max_rows = 2}).empty() && !report.to_csv().empty());
  EXPECT(Report::from_json(report.to_json()).to_json() == report.to_json());
}

void use_header(const ReportHeader& it) {
  use(it.model, it.device, it.threads, it.inputs, it.warnings);
  const Machine& on = it.machine;
  use(on.cpu, on.simd, on.cores, on.accelerator, on.system, on.compiler, on.opscope);
  const MemoryUse& memory = it.memory;
  use(memory.weight_bytes, memory.arena_bytes, memory.scratch_bytes, memory.peak_bytes);
  for (const MemoryUse::Live& live : memory.peak_tensors)
    use(memory.peak_step, live.name, live.bytes);
  for (const ElidedNode& node : it.elided) use(node.name, node.op, node.reason);
}

void use_step(const StepInfo& it) {
  use(it.name, it.op, it.kernel, it.device, it.nodes, it.ops, it.parent, it.module, it.outputs);
  use(it.flops, it.kernel_flops, it.bytes, it.weight_bytes, it.live_bytes, it.attributes,
      it.declined);
  for (const StepTensor& input : it.inputs) use(input.name, input.type, input.layout);
}

void use_statistics(const Statistics& it) {
  use(it.count, it.median_us, it.ci95_us, it.mean_us, it.min_us, it.max_us, it.variance_us2);
  use(it.p90_us, it.outliers, it.trimmed_mean_us, it.trimmed_variance_us2);
}

void use_tensors(const fs::path& out) {
  Tensor x = Tensor::from({2}, {1.0F, 2.0F});
  const Tensor zeros(DType::kFloat32, Shape{2});
  EXPECT(x.defined() && x.dtype() == dtype_of<float>() &&
         x.type() == TensorType{x.dtype(), x.shape()});
  EXPECT(x.size() == 2 && x.byte_size() == 2 * size_of(DType::kFloat32) && !Tensor().defined());
  EXPECT(to_string(x.type()) == to_string(x.dtype()) + to_string(x.shape()));
  const Tensor copy = x.clone();
  const Tensor shared = Tensor::from_dlpack(x.to_dlpack());
  x.data<float>()[0] = 3;
  EXPECT(values(Tensor::borrow(x.dtype(), {2}, x.raw_data(), x.owner())) == values(shared));
  for (const DType dtype :
       {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64, DType::kUInt8, DType::kUInt16,
        DType::kUInt32, DType::kUInt64, DType::kFloat16, DType::kBFloat16, DType::kFloat64}) {
    EXPECT(values(copy.cast(dtype).cast(DType::kFloat32)) == Floats{1, 2});
  }
  save_tensor(out / "x.npy", x);
  save_tensors(out / "x.npz", TensorMap{{"x", x}, {"no", zeros.cast(DType::kBool)}});
  EXPECT(values(load_tensor(out / "x.npy")) == values(load_tensors(out / "x.npz").at("x")));
  const TensorStats it = TensorStats::of(x);
  EXPECT(it.min == 2 && it.max == 3 && it.mean == 2.5 && std::isnan(kNotMeasured));
  use(it.deviation, it.zeros, it.subnormals, it.infs, it.nans, it.float16_overflows);
}

Model use_models(const fs::path& in, const fs::path& out) {
  const auto none = [](const std::string& /*name*/) { return Tensor(); };
  const Model model = Model::load(
      in / "graph.json", {.params = {}, .weights = none, .allow_native = false, .lib = {}});
  const TensorInfo& x = model.inputs()[0];
  EXPECT(x.name == "x" && x.dtype == DType::kFloat32 && to_string(x) == "float32[batch,2]");
  EXPECT(x.shape == std::vector<Dim>{{.size = -1, .symbol = "batch"}, {2}});
  const NodeInfo fc = model.nodes()[1];
  EXPECT(fc.name == "fc" && fc.op == "MatMul" && fc.domain.empty() && fc.index == 1);
  use(fc.inputs, fc.outputs, model.outputs(), model.weights());
  EXPECT(generate_inputs(model, {}, {.shapes = {}, .dims = {{"batch", 3}}, .seed = 1}).size() == 2);
  model.save(out / "copy.onnx");
  return Model::load(out / "copy.onnx");
}

/// What local and remote executors share. x w + b is [6, -1].
template <class Executor>
void use_executor(Executor& executor, Executor& other, const fs::path& in, const fs::path& out) {
  const Progress progress = [](std::int64_t done, std::int64_t total) { use(done, total); };
  executor.set_input(std::string_view("x"), Tensor::from({1, 2}, Floats{1, 2}));
  executor.set_input(1, Tensor::from({}, {true}));
  executor.run();
  EXPECT(values(executor.get_output(executor.outputs()[0].name)) == Floats{48, 0});
  EXPECT(values(executor.get_tensor("h")) == values(executor.get_node_output("fc", 0)));

  const PlanReport plan = executor.plan();
  use_report(plan), use_header(plan), use_step(plan.steps[0]), use(executor.inputs());
  const BenchReport bench = executor.bench({.runs = 2, .warmup = 0, .progress = progress});
  use_report(bench), use(bench.model, bench.device, bench.threads, bench.machine, bench.median_us);
  use(bench.ci95_us, bench.first_us, bench.samples_us);
  const TimingReport timing = executor.run_individual({.number = 1,
                                                       .repeat = 2,
                                                       .min_repeat_ms = 0,
                                                       .mode = TimingMode::kIsolated,
                                                       .node = "fc",
                                                       .cooldown_ms = 0,
                                                       .cold_cache = false,
                                                       .deadline_ms = 0,
                                                       .cooldown_every = 1,
                                                       .progress = progress});
  EXPECT(timing.size() == 1 && timing[0].samples_us.size() == 2 && timing.steps[0].number == 1);
  for (const StepTiming& it : timing) use(it.median_us, it.first_us, it.calls, it.note);
  use_report(timing), use_header(timing), use(TimingMode::kInOrder);

  const Profile profile = executor.profile({.runs = 6,
                                            .noise = 0.01,
                                            .budget_ms = 100,
                                            .collectors = {builtin_metrics({"page_faults"})},
                                            .device_kernels = false,
                                            .progress = progress});
  use_report(profile), use_header(profile), use(profile.to_html(), profile.to_trace());
  for (const StepProfile& it : profile.steps) {
    use_step(it), use_statistics(it), use(it.samples_us, it.first_us, it.calls, it.flops_per_s);
    use(it.bytes_per_s, it.bound, it.winnable_us, it.subnormal_inputs, it.note, it.metrics);
    for (const DeviceKernel& kernel : it.device_kernels) use(kernel.name, kernel.us);
  }
  const Profile::Run& run = profile.run;
  use(run.runs, run.warmup_runs, run.first_us, run.plain_us, run.plain_ci95_us, run.profiled_us);
  use(run.steps_us, run.timer_us, run.other_us, run.observer_us, run.observer_ci95_us, run.noise);
  use(run.plain_samples_us, run.profiled_samples_us, profile.timeline, GroupBy::kShape,
      GroupBy::kModule);
  for (const Ceiling& it : profile.ceilings) {
    for (const Ceiling::Bandwidth& band : it.bandwidths)
      use(it.device, it.flops_per_s, band.working_set_bytes, band.bytes_per_s);
  }
  EXPECT(profile.grouped(GroupBy::kOp).grouped_by == "op" &&
         !compare(profile, profile).regressed());

  EXPECT(executor.dump(out / "dump", {.only = {"h"},
                                      .until = "fc",
                                      .ops = {"MatMul"},
                                      .stats_only = false,
                                      .progress = progress}) == 1);
  EXPECT(values(load_checkpoint(out / "dump").at("h")) == Floats{5, 0});
  EXPECT(!executor.diff(in / "dump").first_divergence && !executor.diff(other).first_divergence);
  EXPECT(!executor.diff_reference_kernels().first_divergence);
  const DiffReport diff =
      executor.diff(TensorMap{{"H", Tensor::from({1, 2}, Floats{5, 1})}},
                    {.rtol = 1e-3, .atol = 0, .renames = {{"h", "H"}}, .progress = progress});
  const DiffReport::Divergence first = diff.first_divergence.value_or(DiffReport::Divergence{});
  EXPECT(first.node == "fc" && first.tensor == "h" && diff.tensors[first.row].error.max_abs == 1);
  use_report(diff),
      use(diff.model, diff.against, diff.unmatched, diff.only_reference, diff.warnings);
  const TensorDiff& row = diff.tensors[0];
  use(row.name, row.node, row.op, row.dtype, row.shape, row.recomputed, row.trips, row.reference);
  use(row.own, row.inherited, row.rtol, row.verdict, row.note, first.reason, diff.to_html());
  const TensorError& error = row.error;
  use(error.max_rel, error.index, error.ours, error.theirs, error.rel_l2, error.cosine,
      error.sqnr_db);

  executor.load_params(TensorMap{{"w", Tensor::from({2, 2}, Floats{3e38F, 0, 3e38F, 0})}});
  const CheckReport check = executor.check({.ignore = {}, .progress = progress});
  const CheckReport::Finding it = check.first_inf.value_or(CheckReport::Finding{});
  EXPECT(check.found() && it.node == "fc" && it.op == "MatMul" && it.tensor == "h" &&
         it.index == 0);
  use_report(check),
      use(check.model, check.first_nan, check.first_nonfinite, check.first_bad_scale);
  use(check.warnings, check.to_html(), it.position, it.trips, it.value, it.note);
  for (const CheckReport::Input& input : it.inputs) use(input.name, input.value, input.stats);
  for (const TensorCheck& each : check.tensors) use(NodeOutput(each), each.stats, each.origin);
}

struct Ones final : MetricCollector {
  std::vector<std::string> prepare() override { return {}; }
  void start() override {}
  Metrics stop() override { return {{"ones", 1}}; }
};

void use_debugger(const fs::path& in, const fs::path& out) {
  const Model model = Model::load(in / "conv.json");
  DebugExecutor executor(model);
  DebugExecutor other(model, {.kernels = Kernels::kReference});
  const Tensor x = Tensor::from({1, 1, 2, 2}, Floats{0, 3, 12, 27});
  const Tensor y(DType::kFloat32, x.shape());
  GraphExecutor plain(executor.model(), executor.options());
  plain.set_input_zero_copy(0, x);
  plain.set_output_zero_copy(0, y);
  plain.run();
  plain.flush_checkpoints();
  EXPECT(values(y) == Floats{0, 3, 6, 9} && values(plain.get_output_zero_copy(0)) == values(y));

  executor.set_input(0, plain.get_input(0));
  executor.execute_node("conv");
  executor.save_state(out / "state", "conv");
  other.resume(out / "state");
  EXPECT(values(other.debug_get_output("root")) == values(y));
  executor.set_tensor("c", Tensor(DType::kFloat32, x.shape()));
  EXPECT(values(executor.get_output(0)) == Floats(4));
  executor.clear_replacements();
  executor.capture(
      [](const CapturedTensor& it) { use(it.name, it.node, it.value, it.recomputed, it.trips); });
  EXPECT(executor.extract(out / "part", {.from = "conv", .to = "root", .json = true}).size() == 3);
  EXPECT(executor.profile({.runs = 6, .collectors = {std::make_shared<Ones>()}})
             .steps[0]
             .metrics.at("ones") == 1);

  const TuningReport tuning = executor.tune(out / "tuning.json", Progress());
  for (const TuningReport::Choice& it : tuning.choices)
    use_report(tuning), use(it.step, it.default_kernel, it.default_us, it.kernel, it.us);
  const SensitivityReport harm = executor.sensitivity({.quantized = {}, .progress = {}});
  for (const TensorSensitivity& it : harm.tensors)
    use(it.name, it.node, it.op, it.kind, it.scale, it.sqnr_db, it.output, it.harm);
  use_report(harm), use(harm.model, harm.quantized);
  const Comparison live =
      compare(executor, other,
              {.threshold = 0.1, .min_share = 0.001, .runs = 6, .budget_ms = 100, .progress = {}});
  for (const Change& it : live.steps)
    use(it.name, it.op, it.verdict, it.before_us, it.after_us, it.ratio, it.ratio_ci95, it.note);
  use_report(live), use(live.run, live.runs, live.threshold, live.warnings);

  const VectorCase node = write_vectors(executor, "conv", out,
                                        {.name = "node",
                                         .arithmetic = {.activation_bits = 8,
                                                        .weight_bits = 8,
                                                        .bias_bits = 32,
                                                        .per_channel = true,
                                                        .rounding = Rounding::kDouble}});
  EXPECT(node.name == "node" && node.op == "conv" && node.folder == out / "node");
  use(node.output, node.warnings, Rounding::kSingle);
  EXPECT(write_vectors(in / "spec.json", out,
                       {.only = {"dense"},
                        .seed = 1,
                        .regenerate_input = false,
                        .regenerate_weights = false,
                        .regenerate_biases = false})
             .size() == 1);

  const tvm::Function count = tvm::get_function(executor, "get_num_outputs");
  EXPECT(std::get<std::int64_t>(count()) ==
         std::get<std::int64_t>(count.call(std::vector<tvm::Value>{})));
  const Profile medians = tvm::as_profile(executor.run_individual());
  use(tvm::to_json(model, medians), tvm::to_csv(model, medians), &tvm::dump);
  save_tensors(out / "w.npz", {{"w", Tensor(DType::kFloat32, {1, 1, 1, 1})}});
  executor.load_params(out / "w.npz");
  Timeline timeline;
  executor.trace(timeline);
  EXPECT(values(executor.get_output(0)) == Floats(4) && timeline.spans()[0].category == "run");
}

void use_timers() {
  Timers timers(
      {.skip_first = 0, .window = 0, .synchronize = false, .nvtx = false, .device = "cuda"});
  Timeline timeline;
  timeline.add(
      {.name = "a", .category = "timer", .track = "main", .start_us = 0, .duration_us = 1});
  timers.record_into(&timeline);
  Timer& timer = timers.timer("a", TimerOptions{});
  timer.start(), timer.cancel(), timer.reset(), timer.set_enabled(timer.enabled());
  timer.start(), use(timer.stop());
  {
    const TimerScope scope(timers["a"]);
  }
  TimerScope(timer).cancel();
  const TimerSummary it = timer.summary();
  EXPECT(it.name == "a" && it.calls == 2 && Statistics::of(it.samples_us).count == 2);
  use_statistics(it), use_report(timers.summary()), use(it.total_us, timeline.to_trace());
  std::size_t reported = 0;
  std::ostringstream text;
  timers.add_hook([&](const TimerReport& report) { reported = report.timers.size(); });
  timers.set_quiet(true), timers.report(text), timers.set_enabled(false), timers.reset();
  EXPECT(reported == 1 && text.str().empty());
}

void use_custom_ops() {
  register_op({.name = "Fill",
               .domain = "mine",
               .output_dtypes = {DType::kFloat32},
               .output_shapes =
                   [](const OpNodeView& node) {
                     use(node.name(), node.input_types(), node.int_attr("i", 0),
                         node.string_attr("s", ""), node.floats_attr("f", {}));
                     return std::vector<Shape>{node.ints_attr("shape", {})};
                   },
               .run =
                   [](const OpCall& call) {
                     use(call.inputs, call.replay);
                     call.outputs[0].data<float>()[0] =
                         static_cast<float>(call.node.float_attr("with", 0));
                   },
               .has_side_effects = false});
  GraphExecutor executor(
      Model::parse(R"({"format": "opscope", "version": 1, "outputs": ["y"], "nodes":
      [{"op": "Fill", "domain": "mine", "outputs": ["y"], "attrs": {"shape": [1], "with": 7.0}}]})"));
  executor.run();
  EXPECT(values(executor.get_output(0)) == Floats{7});
}

void use_library(const fs::path& in) {
  set_log_level("error");
  const Limits before = limits();
  set_limits({.file_bytes = 10,
              .text_bytes = 10,
              .nodes = 1,
              .rank = 1,
              .nesting = 1,
              .tensor_bytes = 1,
              .loop_trips = 1});
  try {
    Model::load(in / "graph.json");
    EXPECT(false);
  } catch (const Error& error) {
    EXPECT(error.within("here").code() == ErrorCode::kInvalidInput && !version().empty());
  }
  set_limits(before);
  use(ErrorCode::kUnsupported, ErrorCode::kDevice, ErrorCode::kSystem, ErrorCode::kInternal);
  use(Precision::kTf32, Precision::kFp16, Precision::kBf16, NameOrIndex(1).index,
      NameOrIndex("a").name);
}

}  // namespace

int main(int argc, char** argv) try {
  EXPECT(argc >= 3);
  const fs::path in = argv[1];
  const fs::path out = argv[2];
  const ExecutorOptions options{.device = "cpu",
                                .threads = 1,
                                .kernels = Kernels::kFast,
                                .fuse = true,
                                .disabled_fusions = {"bias"},
                                .max_cached_plans = 2,
                                .precision = Precision::kFp32,
                                .tuning = {},
                                .emulate = Precision::kFp32,
                                .checkpoint_root = {}};
  use_library(in), use_tensors(out), use_debugger(in, out), use_timers(), use_custom_ops();
  const Model model = use_models(in, out);
  DebugExecutor executor(Model::load(in / "graph.json"), options);
  DebugExecutor other(model);
  use_executor(executor, other, in, out);
  if (argc == 3) return 0;
  RemoteExecutor remote(argv[3], in / "graph.json", options, LoadOptions{},
                        {.token = "", .tls_ca = {}, .deadline_s = 100});
  RemoteExecutor beside = remote.beside(out / "copy.onnx", {}, {});
  EXPECT(remote.generate_inputs({}, {.dims = {{"batch", 1}}}).size() == 2);
  use_executor(remote, beside, in, out);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
