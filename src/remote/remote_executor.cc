#include "opscope/remote_executor.h"

#include <algorithm>
#include <mutex>

#include "debug/capture/board_dump.h"
#include "debug/capture/saving.h"
#include "debug/profiling/metrics.h"
#include "debug/samples/over_samples.h"
#include "executor/executor_impl.h"
#include "formats/dumps/tensor_folder.h"
#include "formats/model_files.h"
#include "graph/dims.h"
#include "remote/connect.h"
#include "remote/parcel.h"
#include "runtime/log.h"

namespace opscope {

namespace fs = std::filesystem;
using remote::Job;
using remote::Parcel;
using remote::TensorFile;

namespace {

/// Executors that stand beside one another take turns on it.
struct Server {
  std::unique_ptr<remote::Connection> connection;
  double deadline_s = 0;
  std::mutex mutex{};
};

/// A job's result, and the files that came with it.
struct Answer : remote::Result {
  std::unique_ptr<TemporaryFolder> folder;

  Tensor tensor(std::size_t index) const {
    return remote::map_tensor(folder->path(), tensors.at(index)).clone();
  }
};

void repeat_warnings(const fs::path& log, const Parcel& parcel) {
  constexpr std::string_view kPrefix = "opscope: warning: ";
  const Bytes content = map_file(log);
  for (const std::string_view line : split(content.view, '\n')) {
    if (line.starts_with(kPrefix))
      log_message(LogLevel::kWarn, parcel.localized(std::string(line.substr(kPrefix.size()))));
  }
}

}  // namespace

struct RemoteExecutor::Impl {
  std::shared_ptr<Server> server;
  remote::Subject subject;
  Parcel parcel;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::optional<std::vector<Tensor>> results;
  std::map<std::string, std::string> state;
  TensorMap next_state;  ///< As a GraphExecutor's, it is taken up by the next input or run.
  std::map<std::string, std::vector<std::string>> sources;  ///< Of each tensor that is replaced.

  Impl(std::shared_ptr<Server> on, const fs::path& model, const ExecutorOptions& options,
       const LoadOptions& load, const std::optional<RuntimeOptions>& runtime)
      : server(std::move(on)) {
    if (!options.checkpoint_root.empty())
      throw unsupported("a remote job keeps no files, so it cannot have a checkpoint root");
    if (load.weights)
      throw unsupported("a function that supplies weights cannot be sent; expected a file of them");
    subject = {parcel.add_model(model),   parcel.add_file(load.params),
               parcel.add_file(load.lib), parcel.add_file(options.tuning),
               load.allow_native,         options};
    subject.runtime = runtime;
    if (runtime && runtime->name.ends_with(".py"))
      subject.runtime->name = parcel.add_file(runtime->name);
    Answer described = submit({"describe"});
    inputs = std::move(described.inputs);
    outputs = std::move(described.outputs);
    state = std::move(described.state);
  }

  /// `more` has the files that the job names besides this executor's.
  Answer submit(Job job, const Progress& progress = {}, Parcel more = {}) const {
    job.subject = subject;
    more.add(parcel);
    auto folder = std::make_unique<TemporaryFolder>();
    const std::lock_guard lock(server->mutex);
    server->connection->submit(job.to_json(), more.files(), server->deadline_s, folder->path(),
                               progress);
    repeat_warnings(folder->path() / remote::kLogFile, more);
    Answer answer{remote::Result::parse(map_file(folder->path() / remote::kResultFile).view),
                  std::move(folder)};
    if (answer.failure) throw Error(*answer.failure, more.localized(answer.text));
    return answer;
  }

  template <class Report>
  Report report(const Job& job, const Progress& progress = {}, const Parcel& more = {}) const {
    Report report = Report::from_json(guarded([&] { return submit(job, progress, more); }).text);
    report.model = parcel.localized(report.model);
    if constexpr (requires { report.options->tuning; }) {
      if (report.options) report.options->tuning = parcel.localized(report.options->tuning);
    }
    if constexpr (requires { report.phases; }) {
      for (Report& phase : report.phases) phase.model = report.model;
    }
    if constexpr (std::is_same_v<Report, DiffReport>)
      report.against = parcel.localized(more.localized(report.against));
    return report;
  }

  void store(std::vector<TensorFile>& list, const std::string& name, const Tensor& value) {
    std::erase_if(list, [&](const TensorFile& old) {
      if (old.name == name) parcel.remove(old);
      return old.name == name;
    });
    forget_replacements([&](const std::vector<std::string>& its_sources) {
      return std::ranges::count(its_sources, name) > 0;
    });
    list.push_back(parcel.add_tensor(name, value.clone()));
    results.reset();
  }

  template <class IsStale>
  void forget_replacements(const IsStale& is_stale) {
    std::erase_if(subject.replacements, [&](const TensorFile& old) {
      if (!is_stale(sources.at(old.name))) return false;
      parcel.remove(old);
      results.reset();
      return true;
    });
  }

  void replace(const std::string& name, const Tensor& value) {
    Impl changed = *this;
    changed.store(changed.subject.replacements, name, value);
    changed.sources[name] = changed.submit({.task = "sources", .which = name}).sources;
    if (changed.sources[name].empty()) {
      take_up_state();
      return store(subject.inputs, name, value);
    }
    *this = std::move(changed);
  }

  std::string for_tvm(const char* task, const Profile& profile) const {
    return guarded([&] {
      Parcel more;
      const Job job{.task = task, .file = more.add_text(profile.to_json())};
      return submit(job, {}, more).text;
    });
  }

  void take_up_state() {
    for (const auto& [name, tensor] : std::exchange(next_state, {}))
      store(subject.inputs, name, tensor);
  }

  /// The executor that a job with these options starts from.
  template <class Options>
  Impl starting(const Options& options) const {
    Impl start = *this;
    if (options.calls != 0 || options.decode != 0) start.take_up_state();
    return start;
  }

  void run(int count) {
    take_up_state();
    results.reset();
    const Answer answer = submit({.task = "run", .count = count});
    // After the outputs comes the state that the last call had, which the debugger is to see.
    for (std::size_t i = outputs.size(); i < answer.tensors.size(); ++i)
      store(subject.inputs, answer.tensors[i].name, answer.tensor(i));
    std::vector<Tensor> tensors(outputs.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = answer.tensor(i);
    for (const auto& [input, output] : state)
      next_state[input] = tensors[position_in(outputs, output, "output")];
    results = std::move(tensors);
  }

  /// Only the server knows the weights' names and types.
  void store_if_accepted(std::vector<TensorFile> remote::Subject::* list,
                         const TensorMap& tensors) {
    Impl changed = *this;
    for (const auto& [name, tensor] : tensors) changed.store(changed.subject.*list, name, tensor);
    changed.submit({"describe"});
    *this = std::move(changed);
  }
};

RemoteExecutor::RemoteExecutor(const std::string& address, const fs::path& model,
                               const ExecutorOptions& options, const LoadOptions& load,
                               const RemoteOptions& remote)
    : impl_(guarded([&] {
        auto server = std::make_shared<Server>();
        server->connection = remote::connect(
            address, remote, load.allow_native || !load.lib.empty() || remote.runtime);
        server->deadline_s = remote.deadline_s;
        return std::make_unique<Impl>(server, model, options, load, remote.runtime);
      })) {}

RemoteExecutor RemoteExecutor::beside(const fs::path& model, const ExecutorOptions& options,
                                      const LoadOptions& load) const {
  return beside(model, options, load, std::nullopt);
}

RemoteExecutor RemoteExecutor::beside(const fs::path& model, const ExecutorOptions& options,
                                      const LoadOptions& load,
                                      const std::optional<RuntimeOptions>& runtime) const {
  return RemoteExecutor(guarded(
      [&] { return std::make_unique<Impl>(impl_->server, model, options, load, runtime); }));
}

RemoteExecutor::RemoteExecutor(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
RemoteExecutor::RemoteExecutor(RemoteExecutor&&) noexcept = default;
RemoteExecutor& RemoteExecutor::operator=(RemoteExecutor&&) noexcept = default;
RemoteExecutor::~RemoteExecutor() = default;

const std::vector<TensorInfo>& RemoteExecutor::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& RemoteExecutor::outputs() const { return impl_->outputs; }

TensorMap RemoteExecutor::generate_inputs(const TensorMap& given, const GenerateOptions& options) {
  return guarded([&] {
    Parcel more;
    const Job job{.task = "generate", .tensors = more.add_tensors(given), .generate = options};
    const Answer answer = impl_->submit(job, {}, more);
    TensorMap generated;
    for (std::size_t i = 0; i < answer.tensors.size(); ++i)
      generated[answer.tensors[i].name] = answer.tensor(i);
    return generated;
  });
}

void RemoteExecutor::set_input(const NameOrIndex& input, const Tensor& value) {
  guarded([&] {
    const auto is_named = [&](const TensorInfo& each) { return each.name == input.name; };
    if (!input.index && std::none_of(inputs().begin(), inputs().end(), is_named))  // A stored one?
      return impl_->store_if_accepted(&remote::Subject::inputs, {{input.name, value}});
    const TensorInfo& info = inputs()[position_in(inputs(), input, "input")];
    if (!value.defined())
      throw invalid("input '{}': expected a tensor, found an undefined one", info.name);
    check_fits(info, value.type(), "input");
    impl_->take_up_state();
    impl_->store(impl_->subject.inputs, info.name, value);
  });
}

void RemoteExecutor::load_params(const TensorMap& params) {
  guarded([&] {
    if (params.empty()) throw invalid("expected the model's weights, found no tensors");
    impl_->store_if_accepted(&remote::Subject::weights, params);
  });
}

void RemoteExecutor::run() { run_calls(1); }

void RemoteExecutor::run_calls(int count) {
  guarded([&] { impl_->run(count); });
}

void RemoteExecutor::reset_state() {
  impl_->next_state.clear();
  impl_->results.reset();
  impl_->forget_replacements([&](const std::vector<std::string>& sources) {
    return std::ranges::any_of(sources,
                               [&](const auto& name) { return impl_->state.contains(name); });
  });
  std::erase_if(impl_->subject.inputs, [&](const TensorFile& input) {
    if (impl_->state.contains(input.name)) impl_->parcel.remove(input);
    return impl_->state.contains(input.name);
  });
}

Tensor RemoteExecutor::decode(int tokens) {
  return guarded([&] {
    return impl_->starting(BenchOptions{.decode = 1})
        .submit({.task = "decode", .count = tokens})
        .tensor(0);
  });
}

Tensor RemoteExecutor::get_output(const NameOrIndex& output) {
  const int index = position_in(outputs(), output, "output");
  const std::optional<std::vector<Tensor>>& results = impl_->results;
  if (!results) throw stale_output(outputs()[index].name);
  return (*results)[index].clone();
}

Tensor RemoteExecutor::get_tensor(const std::string& name) {
  return guarded([&] { return impl_->submit({.task = "tensor", .which = name}).tensor(0); });
}

Tensor RemoteExecutor::get_node_output(const NameOrIndex& node, int output) {
  return guarded([&] {
    return impl_->submit({.task = "node_output", .which = node, .output = output}).tensor(0);
  });
}

void RemoteExecutor::set_tensor(const std::string& name, const Tensor& value) {
  guarded([&] {
    if (!value.defined())
      throw invalid("tensor '{}': expected a value, found an undefined one", name);
    impl_->replace(name, value);
  });
}

void RemoteExecutor::clear_replacements() {
  impl_->forget_replacements([](const std::vector<std::string>&) { return true; });
}

PlanReport RemoteExecutor::plan() { return impl_->report<PlanReport>({"plan"}); }

BenchReport RemoteExecutor::bench(const BenchOptions& options) {
  return impl_->starting(options).report<BenchReport>({.task = "bench", .bench = options},
                                                      options.progress);
}

TimingReport RemoteExecutor::run_individual(const TimingOptions& options) {
  return impl_->starting(options).report<TimingReport>({.task = "time", .timing = options},
                                                       options.progress);
}

Profile RemoteExecutor::profile(const ProfileOptions& options) {
  Job job{.task = "profile", .profile = options};
  for (const std::shared_ptr<MetricCollector>& collector : options.collectors) {
    const std::vector<std::string> names = builtin_metric_names(collector.get());
    if (names.empty())
      throw unsupported("only a collector from builtin_metrics can run on another machine");
    job.metrics.insert(job.metrics.end(), names.begin(), names.end());
  }
  return impl_->starting(options).report<Profile>(job, options.progress);
}

TuningReport RemoteExecutor::tune(const fs::path& path, const Progress& progress) {
  return guarded([&] {
    OutputFile file(path);
    Parcel more;
    const Job job{.task = "tune",
                  .file = fs::exists(path) ? more.add_text(map_own_file(path).view) : ""};
    const Answer answer = within(path.string(), [&] { return impl_->submit(job, progress, more); });
    file.write(map_file(answer.folder->path() / remote::kTuningFile).view);
    file.commit();
    return TuningReport::from_json(answer.text);
  });
}

std::int64_t RemoteExecutor::dump(const fs::path& path, const CaptureOptions& options) {
  return guarded([&] {
    const Job job{.task = "dump",
                  .file = is_one_file_dump(path) ? path.filename().string() : "dump",
                  .capture = options};
    if (is_one_file_dump(path)) {
      OutputFile file(path);
      const Answer answer = impl_->starting(options).submit(job, options.progress);
      file.write(map_file(answer.folder->path() / job.file).view);
      file.commit();
      return answer.count;
    }
    FolderWriter writer(path, kDump);
    const Answer answer = impl_->starting(options).submit(job, options.progress);
    const FolderReader reader(answer.folder->path() / job.file);
    for (FolderEntry entry : reader.manifest().tensors) {
      const Tensor value = entry.stats ? Tensor::borrow(entry.type.dtype, entry.type.shape, &entry)
                                       : reader.read(entry);
      writer.add(std::move(entry), value);
    }
    writer.finish();
    return answer.count;
  });
}

DiffReport RemoteExecutor::diff(RemoteExecutor& reference, const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, reference, options);
  return impl_->starting(options).report<DiffReport>(
      {.task = "diff", .reference = reference.impl_->subject, .diff = options}, options.progress,
      reference.impl_->parcel);
}

DiffReport RemoteExecutor::diff(const TensorMap& reference, const DiffOptions& options) {
  expect_no_samples(options);
  Parcel more;
  const Job job{.task = "diff", .tensors = more.add_tensors(reference), .diff = options};
  return impl_->starting(options).report<DiffReport>(job, options.progress, more);
}

DiffReport RemoteExecutor::diff(const fs::path& dump_or_tensor_file, const DiffOptions& options) {
  expect_no_samples(options);
  return guarded([&] {
    const fs::path& path = dump_or_tensor_file;
    if (path.empty()) throw file_error("open", path, ENOENT);
    Parcel more;
    const Job job{.task = "diff",
                  .file = fs::is_directory(path) && !is_board_dump(path) ? more.add_dump(path)
                                                                         : more.add_tree(path),
                  .diff = options};
    return impl_->starting(options).report<DiffReport>(job, options.progress, more);
  });
}

DiffReport RemoteExecutor::diff_reference_kernels(const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, options);
  return impl_->starting(options).report<DiffReport>({.task = "diff", .diff = options},
                                                     options.progress);
}

SensitivityReport RemoteExecutor::sensitivity(const SensitivityOptions& options) {
  return guarded([&] {
    Parcel more;
    Job job{.task = "sensitivity", .sensitivity = options};
    job.sensitivity.data = more.add_tree(options.data);
    const TemporaryFolder scratch;
    if (options.quantized) {
      options.quantized->save(scratch.path() / "quantized.json");
      job.file = more.add_model(scratch.path() / "quantized.json");
    }
    auto report = impl_->report<SensitivityReport>(job, options.progress, more);
    if (options.quantized) report.quantized = options.quantized->impl().source;
    if (report.data) report.data->path = options.data.string();
    return report;
  });
}

CheckReport RemoteExecutor::check(const CheckOptions& options) {
  if (!options.data.empty()) return check_samples(*this, options);
  return impl_->starting(options).report<CheckReport>({.task = "check", .check = options},
                                                      options.progress);
}

std::string RemoteExecutor::to_tvm_json(const Profile& profile) {
  return impl_->for_tvm("tvm-json", profile);
}

std::string RemoteExecutor::to_tvm_csv(const Profile& profile) {
  return impl_->for_tvm("tvm-csv", profile);
}

fs::path RemoteExecutor::dump_for_tvm(const fs::path& root, const CaptureOptions& options) {
  return guarded([&] {
    const Answer answer = impl_->submit({.task = "tvm-dump", .capture = options}, options.progress);
    const FolderReader reader(path_inside(answer.folder->path(), answer.text));
    fs::path folder = path_inside(root, answer.text);
    FolderWriter writer(folder, "tvm-dump");
    writer.add_files([&](const fs::path& staging) {
      for (const FolderEntry& entry : reader.manifest().files)
        fs::copy_file(path_inside(reader.folder(), entry.file), path_inside(staging, entry.file));
    });
    writer.finish();
    return folder;
  });
}

}  // namespace opscope
