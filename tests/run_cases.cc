// opscope-run-cases DEVICE FORM [MODEL INPUTS [TOKENS]]
//
// Runs every op case on a device against the reference kernels. With a model, checks instead that
// it runs wholly on that device and gives the CPU's outputs; with a count of tokens, that it
// decodes so. DEVICE may be "sim", and FORM is a name for testing::DeviceForm.
#include <iostream>
#include <set>

#include "executor/state/calls.h"
#include "runtime/text.h"
#include "support/cases.h"
#include "support/simulated_gpu.h"
#include "support/sketch.h"

namespace opscope::testing {
namespace {

struct Tally {
  int passed = 0;
  int failed = 0;

  void check(const std::string& name, const std::function<std::string()>& find_problem) {
    std::string problem;
    try {
      problem = find_problem();
    } catch (const std::exception& error) {
      problem = error.what();
    }
    ++(problem.empty() ? passed : failed);
    if (!problem.empty()) std::cout << "FAILED " << name << ": " << problem << '\n' << std::flush;
  }
};

std::set<std::string> ops_on_the_cpu(DebugExecutor& executor) {
  std::set<std::string> ops;
  for (const StepInfo& step : executor.plan().steps) {
    if (step.device == "cpu") ops.insert(step.op);
  }
  return ops;
}

/// A model and its inputs, on the CPU and on the device.
class Pair {
 public:
  Pair(const DeviceForm& form, const char* path, const char* inputs)
      : model_(Model::load(path)), cpu_(model_), device_(model_, form.options) {
    for (const auto& [name, tensor] : load_tensors(inputs)) {
      cpu_.set_input(name, tensor);
      device_.set_input(name, tensor);
    }
    // Errors build up over a whole model: 70 dB in float32, 36 in float16 and 18 in bfloat16.
    least_db_ = -20 * std::log10(form.tolerance * (form.tolerance < 1e-3 ? 16 : 4));
  }

  std::string run() {
    cpu_.run();
    for (int run = 0; run < 3; ++run) device_.run();
    for (const TensorInfo& output : model_.outputs())
      compare(device_.get_output(output.name), cpu_.get_output(output.name));
    for (const TensorDiff& row : device_.diff(cpu_).tensors) {
      if (row.verdict == "differs") return strf("'{}' differs on the CPU's own inputs", row.node);
    }
    // One value that rounds the other way may move these models' outputs far.
    for (const NodeInfo& node : model_.nodes()) {
      if (node.op == "QuantizeLinear" || node.op == "NonZero") least_db_ = -INFINITY;
    }
    const std::set<std::string> ops = ops_on_the_cpu(device_);
    return verdict(ops.empty() ? "" : "on the CPU: " + join({ops.begin(), ops.end()}, ", "));
  }

  /// Beside the CPU, and beside plain runs on tensors of their true sizes.
  std::string decode(int tokens) {
    Calls theirs(cpu_.impl(), {.decode = tokens});
    Calls plain(device_.impl(), {.decode = tokens, .in_place = false});
    Calls ours(device_.impl(), {.decode = tokens});
    const int logits = ours.feed()->decoder().logits;
    for (int call = 0; call < tokens; ++call) {
      cpu_.impl().call([&] { theirs.prepare().run({}); });
      plain.prepare().run({});
      Calls::Executor& executor = ours.prepare();
      executor.run({});
      compare(ours.output(logits), theirs.output(logits));
      if (!same_bits(ours.output(logits), plain.output(logits)))
        return strf("growing in place changes the logits of call {}", call);
      for (const Step& step : executor.runner().frame().plan()->steps) {
        if (step.side == kHost) return strf("step '{}' runs on the CPU", step.name);
      }
      if (call > 2 && executor.runner().frame().binding().recordings.size() != 1)
        return "a token is not one recording: " + ours.why_replanned();
      theirs.finish();
      Ints chosen;
      for (int64_t row = 0; row < ours.feed()->batch(); ++row)
        chosen.push_back(theirs.top_tokens().data<int64_t>()[row * tokens + call]);
      plain.finish(chosen);
      ours.finish(chosen);
    }
    return verdict("");
  }

 private:
  void compare(const Tensor& ours, const Tensor& theirs) {
    const double db = ours.shape() == theirs.shape()
                          ? measure_error(ours, theirs, 0, true).error.sqnr_db
                          : -INFINITY;
    worst_db_ = std::min(worst_db_, std::isnan(db) ? -INFINITY : db);
  }

  std::string verdict(const std::string& problem) const {
    std::cout << strf("the worst SQNR is {:.1f} dB\n", worst_db_);
    return problem.empty() && !(worst_db_ >= least_db_) ? strf("expected {:.0f} dB", least_db_)
                                                        : problem;
  }

  Model model_;
  DebugExecutor cpu_;
  DebugExecutor device_;
  double least_db_ = 0;
  double worst_db_ = INFINITY;
};

int run(int argc, char** argv) {
  if (argc != 3 && argc != 5 && argc != 6)
    throw std::invalid_argument("usage: opscope-run-cases DEVICE FORM [MODEL INPUTS [TOKENS]]");
  SimulatedGpu::install();
  const DeviceForm form(argv[1], argv[2]);
  Tally tally;
  if (argc > 3) {
    tally.check(argv[3], [&] {
      Pair pair(form, argv[3], argv[4]);
      return argc == 5 ? pair.run() : pair.decode(std::stoi(argv[5]));
    });
  } else {
    int wholly = 0;
    std::set<std::string> left;
    for (const Case& test : form.cases) {
      tally.check(test.name, [&] {
        DebugExecutor executor = Sketch(test.sketch).executor(form.options);
        std::set<std::string> ops = ops_on_the_cpu(executor);
        wholly += ops.empty() ? 1 : 0;
        left.merge(ops);
        return check_case(test, form.options, form.tolerance);
      });
    }
    std::cout << wholly << " run wholly on the device. The others have these on the CPU: "
              << join({left.begin(), left.end()}, " ") << '\n';
  }
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace opscope::testing

int main(int argc, char** argv) try {
  return opscope::testing::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
