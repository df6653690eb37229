#include "opscope/remote_executor.h"

#include <algorithm>
#include <mutex>

#include "debug/capture/saving.h"
#include "debug/profiling/metrics.h"
#include "debug/samples/over_samples.h"
#include "executor/executor_impl.h"
#include "formats/dumps/tensor_folder.h"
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
    list.push_back(parcel.add_tensor(name, value.clone()));
    results.reset();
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
    subject = std::move(changed.subject);
    parcel = std::move(changed.parcel);
    results.reset();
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
                  .file = fs::is_directory(path) ? more.add_dump(path) : more.add_file(path),
                  .diff = options};
    return impl_->starting(options).report<DiffReport>(job, options.progress, more);
  });
}

DiffReport RemoteExecutor::diff_reference_kernels(const DiffOptions& options) {
  if (!options.data.empty()) return diff_samples(*this, options);
  return impl_->starting(options).report<DiffReport>({.task = "diff", .diff = options},
                                                     options.progress);
}

CheckReport RemoteExecutor::check(const CheckOptions& options) {
  if (!options.data.empty()) return check_samples(*this, options);
  return impl_->starting(options).report<CheckReport>({.task = "check", .check = options},
                                                      options.progress);
}

}  // namespace opscope
