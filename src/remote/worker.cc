#include "remote/worker.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "executor/state/roles.h"
#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "kernels/tvm/library.h"
#include "remote/job.h"
#include "runtime/errors.h"
#include "runtime/watch.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;

class StatusWatcher final : public Watcher {
 public:
  explicit StatusWatcher(WorkerStatus& status) : status_(status) { current_watcher = this; }
  ~StatusWatcher() override { current_watcher = nullptr; }

  void enter(const std::string& name, const std::string& op) override {
    if (depth_ < status_.places.size()) {
      copy(name, status_.places[depth_].name);
      copy(op, status_.places[depth_].op);
    }
    status_.depth.store(++depth_, std::memory_order_release);
  }

  void leave() override { status_.depth.store(--depth_, std::memory_order_release); }

 private:
  template <std::size_t Size>
  static void copy(const std::string& text, std::array<char, Size>& place) {
    place[text.copy(place.data(), Size - 1)] = '\0';
  }

  WorkerStatus& status_;
  std::uint32_t depth_ = 0;
};

fs::path file_of(const std::string& name) {
  return name.empty() ? fs::path() : path_inside({}, name);
}

TensorMap tensors_of(const std::vector<TensorFile>& files) {
  TensorMap tensors;
  for (const TensorFile& file : files) tensors[file.name] = map_tensor({}, file);
  return tensors;
}

class Worker {
 public:
  Worker(Job job, bool allow_native, WorkerStatus& status)
      : job_(std::move(job)), allow_native_(allow_native) {
    job_.bench.progress = job_.timing.progress = job_.profile.progress = job_.capture.progress =
        job_.diff.progress =
            job_.check.progress = [&status](std::int64_t done, std::int64_t total) {
              status.done = done;
              status.total = total;
            };
  }

  Result run() {
    on_executor(job_.subject, [&](auto& executor) {
      if (!do_own_task(executor)) do_task(executor);
    });
    return std::move(result_);
  }

 private:
  template <class Work>
  void on_executor(const Subject& subject, const Work& work) const {
    if (subject.runtime) {
      RuntimeExecutor other = make_runtime(subject, *subject.runtime);
      return work(other);
    }
    DebugExecutor own = make(subject, load(subject));
    work(own);
  }

  /// What only opscope's own executor can do, or does in its own way. False for any other task.
  bool do_own_task(DebugExecutor& executor) {
    const std::string& task = job_.task;
    if (task == "describe") {
      do_task(executor);
      for (const StatePair& pair : state_pairs(executor.model(), executor.options().state))
        result_.state[result_.inputs[pair.input].name] = result_.outputs[pair.output].name;
    } else if (task == "decode") {
      send("", executor.decode(job_.count));
    } else if (task == "generate") {
      send_all(generate_inputs(executor.model(), given_tensors(), job_.generate));
    } else if (task == "run") {
      job_.count == 1 ? executor.run() : executor.run_calls(job_.count);
      for (const TensorInfo& output : executor.outputs())
        send(output.name, executor.get_output_zero_copy(result_.tensors.size()));
      for (const StatePair& pair : state_pairs(executor.model(), executor.options().state)) {
        const std::string& name = executor.inputs()[pair.input].name;
        if (job_.count > 1) send(name, executor.get_tensor(name));
      }
    } else if (task == "tensor" && job_.which) {
      send("", executor.get_tensor(job_.which->name));
    } else if (task == "node_output" && job_.which) {
      send("", executor.get_node_output(*job_.which, job_.output));
    } else if (task == "plan") {
      result_.text = executor.plan().to_json();
    } else if (task == "time") {
      result_.text = executor.run_individual(job_.timing).to_json();
    } else {
      return false;
    }
    return true;
  }

  /// Likewise.
  bool do_own_task(RuntimeExecutor& executor) {
    if (job_.task == "generate") {
      send_all(executor.generate_inputs(given_tensors(), job_.generate));
    } else if (job_.task == "run" && job_.count == 1) {
      executor.run();
      for (const TensorInfo& output : executor.outputs())
        send(output.name, executor.get_output(output.name));
    } else {
      return false;
    }
    return true;
  }

  template <class Executor>
  void do_task(Executor& executor) {
    const std::string& task = job_.task;
    if (!job_.metrics.empty()) job_.profile.collectors = {builtin_metrics(job_.metrics)};
    if (task == "describe") {
      result_.inputs = executor.inputs();
      result_.outputs = executor.outputs();
    } else if (task == "dump") {
      result_.count = executor.dump(path_inside(kResults, job_.file), job_.capture);
    } else if (task == "bench") {
      result_.text = executor.bench(job_.bench).to_json();
    } else if (task == "profile") {
      result_.text = executor.profile(job_.profile).to_json();
    } else if (task == "diff") {
      result_.text = diff(executor).to_json();
    } else if (task == "check") {
      result_.text = executor.check(job_.check).to_json();
    } else {
      throw unsupported("this server has no task '{}'{}", task,
                        job_.subject.runtime ? " for another runtime" : "");
    }
  }

  // Its interpreter and its options are the client's to choose, so it is as good as native code.
  RuntimeExecutor make_runtime(const Subject& subject, RuntimeOptions options) const {
    if (!allow_native_)
      throw invalid("the server uses another runtime only if it is started with --allow-native");
    if (!subject.weights.empty())
      throw unsupported("another runtime's weights cannot be replaced once it is made");
    if (options.name.ends_with(".py")) options.name = file_of(options.name).string();
    RuntimeExecutor executor(file_of(subject.model), options, {.params = file_of(subject.params)});
    for (const auto& [name, tensor] : tensors_of(subject.inputs)) executor.set_input(name, tensor);
    return executor;
  }

  Model load(const Subject& subject) const {
    const fs::path path = file_of(subject.model);
    const Bytes content = map_file(path);
    const bool is_native = !subject.lib.empty() || is_shared_object(content.view) ||
                           (subject.allow_native && is_tar(content.view));
    if (is_native && !allow_native_) {
      throw invalid(
          "{}: this needs native code, which the server runs only if it is started with "
          "--allow-native",
          path);
    }
    return Model::load(path, {.params = file_of(subject.params),
                              .allow_native = allow_native_ && subject.allow_native,
                              .lib = file_of(subject.lib)});
  }

  static DebugExecutor make(const Subject& subject, const Model& model) {
    ExecutorOptions options = subject.options;
    options.tuning = file_of(subject.tuning);
    DebugExecutor executor(model, options);
    if (!subject.weights.empty()) executor.load_params(tensors_of(subject.weights));
    for (const auto& [name, tensor] : tensors_of(subject.inputs)) executor.set_input(name, tensor);
    return executor;
  }

  template <class Executor>
  DiffReport diff(Executor& executor) const {
    if (job_.reference) {
      DiffReport report;
      on_executor(*job_.reference,
                  [&](auto& reference) { report = executor.diff(reference, job_.diff); });
      return report;
    }
    if (job_.tensors) return executor.diff(tensors_of(*job_.tensors), job_.diff);
    return job_.file.empty() ? executor.diff_reference_kernels(job_.diff)
                             : executor.diff(file_of(job_.file), job_.diff);
  }

  TensorMap given_tensors() const { return job_.tensors ? tensors_of(*job_.tensors) : TensorMap(); }

  void send_all(const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors) send(name, tensor);
  }

  void send(const std::string& name, const Tensor& tensor) {
    result_.tensors.push_back({name, tensor.type(), strf("tensor{}", result_.tensors.size())});
    write_file(fs::path(kResults) / result_.tensors.back().file, bytes_of(tensor));
  }

  Job job_;
  bool allow_native_;
  Result result_;
};

}  // namespace

std::string WorkerStatus::describe_place() const {
  const auto text = [](const auto& chars) {
    return std::string(chars.data(), strnlen(chars.data(), chars.size()));
  };
  std::vector<std::string> steps;
  for (std::size_t i = std::min<std::size_t>(depth, places.size()); i-- > 0;)
    steps.push_back(strf("in step '{}' ({})", text(places[i].name), text(places[i].op)));
  return steps.empty() ? "outside any step" : join(steps, ", ");
}

void work(bool allow_native, std::int64_t memory_limit) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // So that the kernel spares the server.
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  void* shared =
      mmap(nullptr, sizeof(WorkerStatus), PROT_READ | PROT_WRITE, MAP_SHARED, kStatusDescriptor, 0);
  if (shared == MAP_FAILED) throw invalid("only `opscope serve` starts a worker");
  WorkerStatus& status = *static_cast<WorkerStatus*>(shared);
  const StatusWatcher watcher(status);
  Result result;
  try {
    Job job = Job::parse(map_file(kJobFile).view);
    set_limits(job.limits);  // The client's: the server's are its deadline and its memory.
    // A GPU's driver maps far more than it uses, so there the server's watch is the only limit.
    const rlimit memory{static_cast<rlim_t>(memory_limit), static_cast<rlim_t>(memory_limit)};
    if (access("/dev/nvidiactl", F_OK) != 0) setrlimit(RLIMIT_DATA, &memory);
    result = Worker(std::move(job), allow_native, status).run();
  } catch (...) {
    const Error error = current_error();
    result = {error.code(), error.what()};
    if (result.text.find("out of memory") != std::string::npos)
      result.text += strf("; the server's --job-memory is {} bytes", memory_limit);
  }
  write_file(fs::path(kResults) / kResultFile, result.to_json());
}

}  // namespace opscope::remote
