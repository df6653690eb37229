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
    const std::string& task = job_.task;
    DebugExecutor executor = make(job_.subject, load(job_.subject));
    if (task == "describe") {
      result_.inputs = executor.inputs();
      result_.outputs = executor.outputs();
      for (const StatePair& pair : state_pairs(executor.model(), executor.options().state))
        result_.state[result_.inputs[pair.input].name] = result_.outputs[pair.output].name;
    } else if (task == "decode") {
      send("", executor.decode(job_.count));
    } else if (task == "generate") {
      const TensorMap given = job_.tensors ? tensors_of(*job_.tensors) : TensorMap();
      for (const auto& [name, tensor] : generate_inputs(executor.model(), given, job_.generate))
        send(name, tensor);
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
    } else if (task == "dump") {
      result_.count = executor.dump(path_inside(kResults, job_.file), job_.capture);
    } else {
      result_.text = report(executor);
    }
    return std::move(result_);
  }

 private:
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

  std::string report(DebugExecutor& executor) {
    const std::string& task = job_.task;
    if (!job_.metrics.empty()) job_.profile.collectors = {builtin_metrics(job_.metrics)};
    if (task == "plan") return executor.plan().to_json();
    if (task == "bench") return executor.bench(job_.bench).to_json();
    if (task == "time") return executor.run_individual(job_.timing).to_json();
    if (task == "profile") return executor.profile(job_.profile).to_json();
    if (task == "diff") return diff(executor).to_json();
    if (task == "check") return executor.check(job_.check).to_json();
    throw unsupported("this server has no task '{}'", task);
  }

  DiffReport diff(DebugExecutor& executor) const {
    if (job_.reference) {
      DebugExecutor reference = make(*job_.reference, load(*job_.reference));
      return executor.diff(reference, job_.diff);
    }
    if (job_.tensors) return executor.diff(tensors_of(*job_.tensors), job_.diff);
    return job_.file.empty() ? executor.diff_reference_kernels(job_.diff)
                             : executor.diff(file_of(job_.file), job_.diff);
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
