#include "remote/worker.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "executor/model_impl.h"
#include "executor/state/roles.h"
#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "opscope/tvm.h"
#include "remote/kept.h"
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

class Worker {
 public:
  Worker(Job job, Kept& kept, WorkerStatus& status) : job_(std::move(job)), kept_(kept) {
    status.done = status.total = 0;
    job_.bench.progress = job_.timing.progress = job_.profile.progress = job_.capture.progress =
        job_.diff.progress = job_.check.progress =
            job_.sensitivity.progress = [&status](std::int64_t done, std::int64_t total) {
              status.done = done;
              status.total = total;
            };
  }

  Result run() {
    std::visit(
        [&](auto& executor) {
          if (!do_own_task(executor)) do_task(executor);
        },
        kept_.executor(job_.subject));
    return std::move(result_);
  }

 private:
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
    } else if (task == "sources" && job_.which) {
      result_.sources = sources(executor, job_.which->name);
    } else if (task == "tune") {
      result_.text = tune(executor).to_json();
    } else if (task == "sensitivity") {
      result_.text = sensitivity(executor).to_json();
    } else if (task == "tvm-json" || task == "tvm-csv") {
      const Profile profile = Profile::from_json(map_file(file_of(job_.file)).view);
      result_.text = task == "tvm-json" ? tvm::to_json(executor.model(), profile)
                                        : tvm::to_csv(executor.model(), profile);
    } else if (task == "tvm-dump") {
      result_.text = tvm::dump(executor, kResults, job_.capture).filename().string();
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

  /// Adds to the client's file, if it has one.
  TuningReport tune(DebugExecutor& executor) const {
    const fs::path path = fs::path(kResults) / kTuningFile;
    if (!job_.file.empty()) write_file(path, map_file(file_of(job_.file)).view);
    return executor.tune(path, job_.timing.progress);
  }

  SensitivityReport sensitivity(DebugExecutor& executor) const {
    SensitivityOptions options = job_.sensitivity;
    options.data = file_of(options.data.string());
    if (!job_.file.empty()) options.quantized = kept_.model({job_.file});
    return executor.sensitivity(options);
  }

  /// None for an input, which is set and not replaced.
  static std::vector<std::string> sources(const DebugExecutor& executor, const std::string& name) {
    const ResolvedGraph& graph = executor.model().impl().graph();
    const ValueId id = find_tensor(graph, name);
    std::vector<std::string> names;
    if (std::ranges::count(graph.inputs, id) > 0) return names;
    const std::vector<bool> is_source = graph.ancestors({id});
    for (std::size_t i = 0; i < is_source.size(); ++i) {
      if (is_source[i]) names.push_back(graph.values[i].name);
    }
    return names;
  }

  template <class Executor>
  DiffReport diff(Executor& executor) const {
    if (job_.reference) {
      AnyExecutor other = kept_.make(*job_.reference);
      return std::visit([&](auto& reference) { return executor.diff(reference, job_.diff); },
                        other);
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
  Kept& kept_;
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

void work(bool allow_native, std::int64_t memory_limit, const std::string& folder) {
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // So that the kernel spares the server.
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  void* shared =
      mmap(nullptr, sizeof(WorkerStatus), PROT_READ | PROT_WRITE, MAP_SHARED, kStatusDescriptor, 0);
  if (shared == MAP_FAILED) throw invalid("only `opscope serve` starts a worker");
  // PR_SET_PDEATHSIG would follow the server's thread that started this, which may end sooner.
  std::thread([] {
    for (pollfd line{kLineDescriptor, POLLRDHUP, 0}; poll(&line, 1, -1) <= 0;) {
    }
    std::_Exit(0);
  }).detach();
  // A GPU's driver maps far more than it uses, so there the server's watch is the only limit.
  const rlimit memory{static_cast<rlim_t>(memory_limit), static_cast<rlim_t>(memory_limit)};
  if (access("/dev/nvidiactl", F_OK) != 0) setrlimit(RLIMIT_DATA, &memory);
  WorkerStatus& status = *static_cast<WorkerStatus*>(shared);
  const StatusWatcher watcher(status);
  Kept kept(allow_native);
  for (char go = 0; read(kLineDescriptor, &go, 1) == 1;) {
    fs::current_path(folder);  // It is a new one each time.
    Result result;
    try {
      Job job = Job::parse(map_file(kJobFile).view);
      set_limits(job.limits);  // The client's: the server's are its deadline and its memory.
      result = Worker(std::move(job), kept, status).run();
    } catch (...) {
      const Error error = current_error();
      result = {error.code(), error.what()};
      if (result.text.find("out of memory") != std::string::npos)
        result.text += strf("; the server's --job-memory is {} bytes", memory_limit);
    }
    write_file(fs::path(kResults) / kResultFile, result.to_json());
    write_all(kLineDescriptor, "!", "the server");
  }
}

}  // namespace opscope::remote
