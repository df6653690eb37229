#include <nanobind/trampoline.h>

#include "debug/profiling/machine.h"
#include "executor/executor_impl.h"
#include "keywords.h"
#include "records.h"

namespace opscope::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using MaybePath = std::optional<Path>;
using AnyArray = nb::handle;

OPSCOPE_KEYWORDS(bench_keywords, BenchOptions, KEYWORD(runs), KEYWORD(warmup), KEYWORD(progress),
                 KEYWORD(calls), KEYWORD(decode))
OPSCOPE_KEYWORDS(timing_keywords, TimingOptions, KEYWORD(number), KEYWORD(repeat),
                 KEYWORD(min_repeat_ms), KEYWORD(mode), KEYWORD(node), KEYWORD(cooldown_ms),
                 KEYWORD(cold_cache), KEYWORD(deadline_ms), KEYWORD(cooldown_every),
                 KEYWORD(progress), KEYWORD(calls), KEYWORD(decode))
OPSCOPE_KEYWORDS(profile_keywords, ProfileOptions, KEYWORD(runs), KEYWORD(noise),
                 KEYWORD(budget_ms), KEYWORD(collectors), KEYWORD(device_kernels),
                 KEYWORD(progress), KEYWORD(calls), KEYWORD(decode))
OPSCOPE_KEYWORDS(compare_keywords, CompareOptions, KEYWORD(threshold), KEYWORD(min_share),
                 KEYWORD(runs), KEYWORD(budget_ms), KEYWORD(progress))
OPSCOPE_KEYWORDS(diff_keywords, DiffOptions, KEYWORD(rtol), KEYWORD(atol), KEYWORD(renames),
                 KEYWORD(progress), KEYWORD(ignore), KEYWORD(calls), KEYWORD(decode), KEYWORD(data))
OPSCOPE_KEYWORDS(sensitivity_keywords, SensitivityOptions, KEYWORD(quantized), KEYWORD(progress),
                 KEYWORD(dtype), KEYWORD(layers), KEYWORD(data))
OPSCOPE_KEYWORDS(check_keywords, CheckOptions, KEYWORD(ignore), KEYWORD(progress), KEYWORD(calls),
                 KEYWORD(decode), KEYWORD(data))

OPSCOPE_KEYWORDS(runtime_keywords, RuntimeOptions, KEYWORD(options), KEYWORD(threads),
                 KEYWORD(python), KEYWORD(timeout_s))

/// A member function, as one that Python may call.
template <class Self, class Result, class... Args>
auto method(Result (Self::*function)(Args...)) {
  return [function](Self& self, Args... args) {
    return call({&self}, [&] { return (self.*function)(args...); });
  };
}

/// What every kind of executor has.
template <class Executor, class Class>
void add_single_run(Class& it) {
  it.def_prop_ro("inputs", &Executor::inputs)
      .def_prop_ro("outputs", &Executor::outputs)
      .def("set_input", method(&Executor::set_input), "input"_a, "value"_a, "Copies `value` in.")
      .def(
          "set_inputs",
          [](Executor& self, const TensorMap& values) {
            call({&self}, [&] {
              for (const auto& [name, value] : values) self.set_input(name, value);
            });
          },
          "values"_a)
      .def("run", method(&Executor::run))
      .def("get_output", method(&Executor::get_output), "output"_a,
           "A copy, which keeps its values across later runs.");
}

/// What local and remote executors share.
template <class Executor, class Class>
void add_running(Class& it) {
  add_single_run<Executor>(it);
  it.def("load_params", method(nb::overload_cast<const TensorMap&>(&Executor::load_params)),
         "params"_a, "Replaces some or all weights, for this executor alone.")
      .def("run_calls", method(&Executor::run_calls), "count"_a,
           "Runs so many times, carrying the state.")
      .def("reset_state", method(&Executor::reset_state))
      .def("decode", method(&Executor::decode), "tokens"_a,
           "Generates tokens greedily after the prompt `input_ids`, as int64[batch, tokens].");
}

template <class Executor, class Reference, class Class>
void add_diff(Class& it, const char* doc) {
  define<Executor&, Reference>(
      it, "diff", diff_keywords(),
      [](Executor& self, Reference reference, const DiffOptions& options) {
        return call({&self, &reference}, [&] { return self.diff(reference, options); });
      },
      doc, "reference"_a);
}

template <class Executor, class Class>
void add_reports(Class& it) {
  define<Executor&>(it, "bench", bench_keywords(), method(&Executor::bench),
                    "Times whole runs, unobserved.");
  define<Executor&>(it, "profile", profile_keywords(), method(&Executor::profile),
                    "Times each step inside whole runs.");
  define<Executor&, const Path&>(it, "dump", capture_keywords(), method(&Executor::dump),
                                 "Saves tensors in a folder or a file, and returns their number.",
                                 "path"_a);
  add_diff<Executor, Executor&>(it, "Finds the first node that differs from another executor's.");
  add_diff<Executor, const TensorMap&>(it, "Or from these tensors.");
  add_diff<Executor, const Path&>(it, "Or from a dump or a tensor file.");
  define<Executor&>(it, "diff_reference_kernels", diff_keywords(),
                    method(&Executor::diff_reference_kernels), "Or from the reference kernels.");
  define<Executor&>(it, "check", check_keywords(), method(&Executor::check),
                    "Finds the nodes that create the first Inf and the first NaN.");
}

template <class Executor, class Class>
void add_debugging(Class& it) {
  it.def("plan", method(&Executor::plan), "The steps and memory for the current inputs.")
      .def("get_tensor", method(&Executor::get_tensor), "name"_a,
           "Runs what the tensor needs, and returns a copy.")
      .def("get_node_output", method(&Executor::get_node_output), "node"_a, "output"_a = 0)
      .def("set_tensor", method(&Executor::set_tensor), "name"_a, "value"_a,
           "Replaces a tensor for everything that follows it.")
      .def("clear_replacements", method(&Executor::clear_replacements))
      .def(
          "tune",
          [](Executor& self, const Path& path, const Argument<Progress>& progress) {
            return method(&Executor::tune)(self, path, member_from<Progress>(progress));
          },
          "path"_a, "progress"_a = nb::none(), "Adds each step's fastest kernel to a tuning file.");
  define<Executor&>(it, "sensitivity", sensitivity_keywords(), method(&Executor::sensitivity),
                    "Quantizes one tensor at a time, and ranks them by harm to the outputs.");
  define<Executor&>(it, "run_individual", timing_keywords(), method(&Executor::run_individual),
                    "Times each step by itself.");
  add_reports<Executor>(it);
}

template <class Before, class After>
void add_comparison(nb::module_& module, const char* doc) {
  define<Before&, After&>(
      module, "compare", compare_keywords(),
      [](Before& before, After& after, const CompareOptions& options) {
        return call({&before, &after}, [&] { return compare(before, after, options); });
      },
      doc, "before"_a, "after"_a);
}

template <class Executor, class Class>
void add_extract(Class& it, const char* doc) {
  it.def(
      "extract",
      [](Executor& self, const Path& path, const NameOrIndex& to,
         const std::optional<NameOrIndex>& from, bool json, const std::vector<std::string>& nodes) {
        return method(&Executor::extract)(self, path, {from, to, json, nodes});
      },
      "path"_a, "to"_a = "", "from_"_a = nb::none(), "json"_a = false,
      "nodes"_a = std::vector<std::string>(), doc);
}

template <class Executor, class Class>
void add_constructor(Class& it) {
  define<Executor*, const Model&>(
      it, "__init__", executor_keywords(),
      [](Executor* self, const Model& model, const ExecutorOptions& options) {
        call({}, [&] { new (self) Executor(model, options); });
      },
      "model"_a);
}

template <class Member>
void add_option(nb::class_<ExecutorOptions>& it, Keyword<ExecutorOptions, Member> keyword) {
  it.def_prop_ro(keyword.name, [keyword](const ExecutorOptions& self) -> Argument<Member> {
    if constexpr (kNoneIfEmpty<Member>) {
      if ((self.*keyword.member).empty()) return std::nullopt;
    }
    return self.*keyword.member;
  });
}

void bind_graph_executor(nb::module_& module) {
  {
    auto it = record<ExecutorOptions>(module, "ExecutorOptions", "An executor's keywords.");
    std::apply([&](auto... keyword) { (add_option(it, keyword), ...); }, executor_keywords());
  }
  nb::class_<GraphExecutor> it(module, "GraphExecutor", "Runs a Model, one call at a time.");
  add_constructor<GraphExecutor>(it);
  add_running<GraphExecutor>(it);
  it.def("load_params", method(nb::overload_cast<const Path&>(&GraphExecutor::load_params)),
         "params"_a)
      .def_prop_ro("model", &GraphExecutor::model)
      .def_prop_ro("options", &GraphExecutor::options)
      .def_prop_ro(
          "machine",
          [](const GraphExecutor& self) { return describe_machine(self.impl().target().device()); },
          nb::rv_policy::move)
      .def(
          "set_input_zero_copy",
          [](GraphExecutor& self, const NameOrIndex& input, AnyArray value) {
            const Tensor tensor = to_tensor(value, Access::kInPlace);
            call({&self}, [&] { self.set_input_zero_copy(input, tensor); });
          },
          "input"_a, "value"_a, "Each run reads `value`'s own memory.")
      .def(
          "set_output_zero_copy",
          [](GraphExecutor& self, const NameOrIndex& output, AnyArray destination) {
            const Tensor tensor =
                destination.is_none() ? Tensor() : to_tensor(destination, Access::kWritable);
            call({&self}, [&] { self.set_output_zero_copy(output, tensor); });
          },
          "output"_a, "destination"_a.none(), "Each run writes the output there. None undoes it.")
      .def("get_output_zero_copy", method(&GraphExecutor::get_output_zero_copy), "output"_a,
           "The executor's own memory, which the next run overwrites. On a GPU it has DLPack.")
      .def("keep_outputs_on_device", method(&GraphExecutor::keep_outputs_on_device),
           "keep"_a = true, "Leaves outputs on the GPU, where `get_output_zero_copy` gives them.")
      .def("set_stream", method(&GraphExecutor::set_stream), "stream"_a,
           "The CUDA stream, as a number, whose work comes before each call's.")
      .def(
          "get_input",
          [](GraphExecutor& self, const NameOrIndex& input) {
            return call({&self}, [&] { return self.get_input(input); });
          },
          "input"_a)
      .def("flush_checkpoints", method(&GraphExecutor::flush_checkpoints));
}

void bind_debug_executor(nb::module_& module) {
  using Self = DebugExecutor;
  {
    auto it = record<CapturedTensor>(module, "CapturedTensor", "A copy of a node's output.");
    MEMBER(name), MEMBER(node), MEMBER(value), MEMBER(recomputed), MEMBER(trips), MEMBER(call);
  }
  nb::class_<Self, GraphExecutor> it(module, "DebugExecutor",
                                     "A GraphExecutor that can be timed and looked into.");
  add_constructor<Self>(it);
  add_debugging<Self>(it);
  it.def("execute_node", method(&Self::execute_node), "node"_a, "Runs what this node needs.")
      .def("debug_get_output", method(&Self::debug_get_output), "tensor_or_node"_a)
      .def("trace", method(&Self::trace), "timeline"_a, "Runs, and adds the steps to a timeline.")
      .def("save_state", method(&Self::save_state), "folder"_a, "node"_a)
      .def("resume", method(&Self::resume), "folder"_a);
  add_extract<Self>(
      it, "Writes some nodes as a model of their own, with their real inputs and outputs.");
  add_diff<Self, RuntimeExecutor&>(it, "Or from another runtime's.");
  using Receive = std::function<void(CapturedTensor)>;
  define<Self&, const Receive&>(
      it, "capture", capture_keywords(),
      [](Self& self, const Receive& receive, const CaptureOptions& options) {
        method (&Self::capture)(self, callback(receive), options);
      },
      "Runs the graph, and hands over each node's outputs as they appear.", "receive"_a);

  define<const Profile&, const Profile&>(
      module, "compare", compare_keywords(),
      [](const Profile& before, const Profile& after, const CompareOptions& options) {
        return compare(before, after, options);
      },
      "Tells regressions from noise, in two profiles.", "before"_a, "after"_a);
  add_comparison<Self, Self>(module, "Or runs two executors by turns.");
}

void bind_runtime_executor(nb::module_& module) {
  using Self = RuntimeExecutor;
  using Text = const std::string&;
  {
    auto it =
        record<RuntimeOptions>(module, "RuntimeOptions", "Another runtime, for a RemoteExecutor.");
    define<RuntimeOptions*, Text>(
        it, "__init__", runtime_keywords(),
        [](RuntimeOptions* self, Text name, const RuntimeOptions& options) {
          (new (self) RuntimeOptions(options))->name = name;
        },
        "name"_a);
    MEMBER(name), MEMBER(options), MEMBER(threads), MEMBER(timeout_s);
  }
  nb::class_<Self> it(module, "RuntimeExecutor",
                      "Runs a model on another runtime, in a child process. By default that has "
                      "this Python, unless $OPSCOPE_PYTHON names one.");
  define<Self*, const Path&, Text, const MaybePath&>(
      it, "__init__", runtime_keywords(),
      [](Self* self, const Path& model, Text runtime, const MaybePath& params,
         RuntimeOptions options) {
        options.name = runtime;
        if (options.python.empty() &&
            !nb::bool_(nb::module_::import_("os").attr("getenv")("OPSCOPE_PYTHON")))
          options.python = nb::cast<Path>(nb::module_::import_("sys").attr("executable"));
        call({}, [&] { new (self) Self(model, options, {params.value_or("")}); });
      },
      "model"_a, "runtime"_a = "onnxruntime", nb::kw_only(), "params"_a = nb::none());
  define<Self&, const TensorMap&>(it, "generate_inputs", generate_keywords(),
                                  method(&Self::generate_inputs), "given"_a = nb::dict());
  add_single_run<Self>(it);
  add_reports<Self>(it);
  add_diff<Self, DebugExecutor&>(it, "Or from opscope's own.");
  add_extract<Self>(
      it, "Writes a small model, its tensors, and a script that shows the fault without opscope.");
  add_comparison<Self, Self>(module, "Or two other runtimes.");
  add_comparison<DebugExecutor, Self>(module, "Or opscope and another.");
  add_comparison<Self, DebugExecutor>(module, "Or the reverse.");
  define<const Path&, const Path&, const MaybePath&>(
      module, "import_profile", generate_keywords(),
      [](const Path& profile, const Path& model, const MaybePath& layers,
         const GenerateOptions& shapes) {
        return call({},
                    [&] { return import_profile(profile, model, {layers.value_or(""), shapes}); });
      },
      "Reads a profile that ONNX Runtime or trtexec wrote.", "profile"_a, "model"_a,
      "layers"_a = nb::none());
  define<const Path&, const Path&, const Path&>(
      module, "diff_files", diff_keywords(),
      [](const Path& ours, const Path& reference, const Path& model, const DiffOptions& options) {
        return call({}, [&] { return diff_files(ours, reference, model, options); });
      },
      "Compares two dumps or tensor files, in the model's order.", "ours"_a, "reference"_a,
      "model"_a);
}

void bind_remote_executor(nb::module_& module) {
  using Self = RemoteExecutor;
  using Text = const std::string&;
  using Given = const MaybePath&;
  using Runtime = const std::optional<RuntimeOptions>&;
  nb::class_<Self> it(module, "RemoteExecutor",
                      "Runs a model where `opscope serve` runs. Every path is on this machine.");
  define<Self*, Text, const Path&, Given, bool, Given, Text, Given, double, Runtime>(
      it, "__init__", executor_keywords(),
      [](Self* self, Text address, const Path& model, Given params, bool allow_native, Given lib,
         Text token, Given tls_ca, double deadline_s, Runtime runtime,
         const ExecutorOptions& options) {
        call({}, [&] {
          new (self) Self(address, model, options,
                          {params.value_or(""), {}, allow_native, lib.value_or("")},
                          {token, tls_ca.value_or(""), deadline_s, runtime});
        });
      },
      "address"_a, "model"_a, nb::kw_only(), "params"_a = nb::none(), "allow_native"_a = false,
      "lib"_a = nb::none(), "token"_a = "", "tls_ca"_a = nb::none(), "deadline_s"_a = 0.0,
      "runtime"_a = nb::none());
  define<Self&, const Path&, Given, bool, Given, Runtime>(
      it, "beside", executor_keywords(),
      [](Self& self, const Path& model, Given params, bool allow_native, Given lib, Runtime runtime,
         const ExecutorOptions& options) {
        return call({&self}, [&] {
          return self.beside(model, options,
                             {params.value_or(""), {}, allow_native, lib.value_or("")}, runtime);
        });
      },
      "Another model, or other options, on the same server.", "model"_a, nb::kw_only(),
      "params"_a = nb::none(), "allow_native"_a = false, "lib"_a = nb::none(),
      "runtime"_a = nb::none());
  define<Self&, const TensorMap&>(it, "generate_inputs", generate_keywords(),
                                  method(&Self::generate_inputs), "given"_a = nb::dict());
  add_running<Self>(it);
  add_debugging<Self>(it);
  it.def("to_tvm_json", method(&Self::to_tvm_json), "profile"_a)
      .def("to_tvm_csv", method(&Self::to_tvm_csv), "profile"_a);
  define<Self&, const Path&>(it, "dump_for_tvm", capture_keywords(), method(&Self::dump_for_tvm),
                             "Writes the folder of TVM's debugger, and returns it.", "root"_a);
}

class PythonCollector : public MetricCollector {
 public:
  NB_TRAMPOLINE(MetricCollector);

  std::vector<std::string> prepare() override {
    return call_back([&]() -> std::vector<std::string> { NB_OVERRIDE(prepare); });
  }
  void start() override {
    call_back([&] { NB_OVERRIDE_PURE(start); });
  }
  Metrics stop() override {
    return call_back([&]() -> Metrics { NB_OVERRIDE_PURE(stop); });
  }
};

}  // namespace

void bind_executors(nb::module_& module) {
  nb::class_<MetricCollector, PythonCollector>(module, "MetricCollector",
                                               "Counts something for each step of a profile.")
      .def(nb::init<>())
      .def("prepare", &MetricCollector::prepare, "Once for each profile. Returns warnings.")
      .def("start", &MetricCollector::start)
      .def("stop", &MetricCollector::stop, "The amounts since `start`.");
  module.def("builtin_metrics", builtin_metrics, "names"_a = std::vector<std::string>{"all"},
             "A collector of cycles, instructions, page_faults, cpu_time_us and the like.");
  bind_graph_executor(module);
  bind_debug_executor(module);
  bind_runtime_executor(module);
  bind_remote_executor(module);
}

}  // namespace opscope::python
