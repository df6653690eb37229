// What libFuzzer feeds. OPSCOPE_FUZZ_TARGET chooses one; fuzz.py makes the seeds and runs them all.
// Any refusal is fine, but an internal error is a fault.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "formats/dumps/tensor_folder.h"
#include "formats/tuning_file.h"
#include "formats/tvm/blob.h"
#include "opscope/opscope.h"
#include "remote/job.h"
#include "remote/transport.h"
#include "runtime/errors.h"
#include "vectors/data_text.h"

namespace opscope {
namespace {

template <class Work>
void attempt(const Work& work) {
  try {
    guarded(work);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInternal) return;
    std::fprintf(stderr, "SUMMARY: internal: %s\n", error.what());
    std::abort();
  }
}

std::filesystem::path as_file(std::string_view content) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, content.data(), content.size(), 0) < 0) std::abort();
  return strf("/proc/self/fd/{}", file);
}

void load(std::string_view content) {
  attempt([&] { Model::parse(content).nodes(); });
}

void load_then_run(std::string_view content) {
  attempt([&] {
    constexpr std::int64_t kMostWork = 2'000'000;
    const Model model = Model::parse(content);
    GenerateOptions generate;
    for (const TensorInfo& input : model.inputs()) {
      for (const Dim& dim : input.shape.value_or(std::vector<Dim>{})) {
        if (!dim.symbol.empty()) generate.dims[dim.symbol] = 3;
      }
    }
    const TensorMap inputs = generate_inputs(model, {}, generate);
    for (const Kernels kernels : {Kernels::kFast, Kernels::kReference}) {
      DebugExecutor executor(model, {.threads = 1, .kernels = kernels});
      for (const auto& [name, value] : inputs) executor.set_input(name, value);
      for (const StepInfo& step : executor.plan().steps) {
        if (step.flops > kMostWork) return;
      }
      executor.run();
      if (kernels == Kernels::kFast) executor.check();
    }
  });
}

void read_tensors(std::string_view content) {
  attempt([&] { load_tensors(as_file(content)); });
  attempt([&] { read_tvm_blob({content, nullptr}); });
}

template <class Report>
void show(const Report& report) {
  report.to_table({.width = 80, .max_rows = 3});
  report.to_table();
  report.to_csv();
  report.to_json();
  if constexpr (requires { report.to_html(); }) report.to_html();
}

template <class... Report>
void read_reports(std::string_view content) {
  (attempt([&] { show(Report::from_json(content)); }), ...);
}

void read_documents(std::string_view content) {
  read_reports<PlanReport, BenchReport, TimingReport, Comparison, TimerReport, TuningReport,
               DiffReport, CheckReport, SensitivityReport>(content);
  attempt([&] {
    const Profile profile = Profile::from_json(content);
    show(profile);
    profile.to_trace();
    for (const GroupBy key : {GroupBy::kOp, GroupBy::kShape, GroupBy::kModule})
      show(profile.grouped(key));
    show(compare(profile, profile));
  });
  attempt([&] { Manifest::parse(content).to_json(); });
  attempt([&] { read_tuning(as_file(content)); });
  attempt([&] { remote::Job::parse(content); });
  attempt([&] { remote::Result::parse(content); });
  attempt([&] { remote::HostPort::parse(content).is_loopback(); });
}

void write_spec(std::string_view content) {
  const TemporaryFolder folder;
  attempt([&] { write_vectors(as_file(content), folder.path()); });
  attempt([&] { from_data_text(content, {1, 2, 2, 1}); });
}

using Target = void (*)(std::string_view);

Target chosen_target() {
  set_log_level("off");
  set_limits({.nodes = 2000, .tensor_bytes = 1 << 18, .loop_trips = 20});
  const std::map<std::string, Target> targets{
      {"graph_json", load},           {"onnx", load},
      {"tflite", load_then_run},      {"run", load_then_run},
      {"tensor_files", read_tensors}, {"spec", write_spec},
      {"documents", read_documents}};
  const char* name = std::getenv("OPSCOPE_FUZZ_TARGET");
  return targets.at(name ? name : "run");
}

}  // namespace
}  // namespace opscope

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const opscope::Target target = opscope::chosen_target();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
