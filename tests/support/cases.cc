#include "support/cases.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>

#include "debug/profiling/statistics.h"
#include "runtime/elements.h"
#include "runtime/text.h"
#include "support/sketch.h"

namespace opscope::testing {
namespace {

// For every test that is linked with this file, however it is started.
const int poisoned = setenv("OPSCOPE_POISON", "1", 1);

/// Memory for an output, between two runs of guard bytes.
struct Guarded {
  static constexpr std::size_t kGuard = 64;
  static constexpr std::uint8_t kPattern = 0xA5;

  explicit Guarded(const Tensor& like)
      : bytes(like.byte_size() + 2 * kGuard, kPattern),
        tensor(Tensor::borrow(like.dtype(), like.shape(), bytes.data() + kGuard)) {}

  bool intact() const {
    return std::count(bytes.begin(), bytes.begin() + kGuard, kPattern) +
               std::count(bytes.end() - kGuard, bytes.end(), kPattern) ==
           2 * kGuard;
  }

  std::vector<std::uint8_t> bytes;
  Tensor tensor;
};

}  // namespace

std::vector<Case> load_cases() {
  const char* chosen = std::getenv("OPSCOPE_CASES");
  const std::set<std::filesystem::path> files(
      std::filesystem::directory_iterator(chosen ? chosen : OPSCOPE_CASES_FOLDER), {});
  std::vector<Case> cases;
  for (const std::filesystem::path& path : files) {
    std::ifstream file(path);
    int number = 1;
    for (std::string line; std::getline(file, line); ++number) {
      if (line.empty() || line[0] == '#') continue;
      const std::size_t arrow = line.find(" => ");
      cases.push_back({strf("{}_{}", path.stem(), number), line.substr(0, arrow),
                       arrow == std::string::npos ? "" : line.substr(arrow + 4)});
    }
  }
  return cases;
}

DeviceForm::DeviceForm(const std::string& device, const std::string& name)
    : options{.device = device} {
  const bool is_brain = name.starts_with("bf");
  if (name.ends_with("float16")) {
    cases = cases_of_dtype(is_brain ? DType::kBFloat16 : DType::kFloat16);
  } else {
    cases = load_cases();
    if (name != "fp32") options.precision = is_brain ? Precision::kBf16 : Precision::kFp16;
  }
  // Their extreme values overflow float16. The same cases of that dtype have its own.
  std::erase_if(cases, [&](const Case& test) {
    return name == "fp16" && test.sketch.find("~special") != std::string::npos;
  });
  // Eight roundings to 16 bits, of the factors, the terms of an epilogue and the results.
  if (name != "fp32") tolerance = is_brain ? 0x1p-5 : 0x1p-8;
}

bool needs_cases(const Op& op) {
  constexpr std::string_view kControlFlow =
      "If Loop Scan Optional ConcatFromSequence SplitToSequence";
  constexpr std::string_view kRandom = "Bernoulli Multinomial";
  constexpr std::string_view kPacked = "Pack Unpack DequantizePacked";
  for (const std::string_view names : {kControlFlow, kRandom, kPacked}) {
    if (std::ranges::count(split(names, ' '), op.name) > 0) return false;
  }
  // The layout of ONNX Runtime's blocked ops depends on the CPU. LiteRT judges those of .tflite
  // files, in tests/python/tflite_cases.py.
  return !op.custom && op.domain != "tflite" && op.domain != "opscope" &&
         op.domain != "com.microsoft.nchwc" && !op.name.starts_with("Sequence") &&
         !op.name.starts_with("Random");
}

std::vector<std::string> ops_in(const Case& test) {
  std::vector<std::string> ops;
  for (const Model model = Sketch(test.sketch).model(); const NodeInfo& node : model.nodes())
    ops.push_back(node.domain.empty() ? node.op : node.domain + "." + node.op);
  return ops;
}

std::string steps_of(const PlanReport& plan) {
  std::vector<std::string> steps;
  for (const StepInfo& step : plan.steps) {
    if (step.nodes.empty()) continue;
    // After the slash a composite lists its inner kernels, and any other names the CPU's features.
    const std::size_t end = step.kernel.starts_with("composite") ? SIZE_MAX : step.kernel.find('/');
    steps.push_back(join(step.ops, "+") + " " + step.kernel.substr(0, end));
  }
  return steps.empty() ? "nothing" : join(steps, ", ");
}

TensorMap capture_all(DebugExecutor& executor) {
  TensorMap tensors;
  executor.capture([&](const CapturedTensor& tensor) { tensors[tensor.name] = tensor.value; });
  return tensors;
}

std::string difference(const Tensor& found, const Tensor& expected, double tolerance,
                       bool rounded_factors) {
  if (!found.defined() || found.type() != expected.type()) {
    return strf("expected {}, found {}", expected.type(), found.type());
  }
  if (same_bits(found, expected)) return "";
  const auto at = [](const Tensor& tensor, int64_t i) {
    return load_element<double>(tensor.dtype(), tensor.raw_data(), i);
  };
  std::vector<double> sizes{1e-3};
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double size = std::abs(at(expected, i));
    if (size > 1e-6 && size < 1e6) sizes.push_back(size);
  }
  const double typical = rounded_factors ? std::ranges::max(sizes) : median(sizes);
  const bool inexact =
      is_float(expected.dtype()) || (rounded_factors && (only(expected.dtype()) & kBytes));
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = at(found, i);
    const double b = at(expected, i);
    const bool close =
        inexact && std::isfinite(b) &&
        std::abs(a - b) <= tolerance * (is_float(expected.dtype()) ? std::abs(b) + typical : 256);
    if (a == b || close || (std::isnan(a) && std::isnan(b))) continue;
    return strf("element {}: expected {}, found {}", i, b, a);
  }
  return inexact ? "" : "integers differ past a double's precision";
}

std::string check_case(const Case& test, const ExecutorOptions& options, double tolerance) {
  const Sketch sketch(test.sketch);
  DebugExecutor reference = sketch.executor({.kernels = Kernels::kReference});
  DebugExecutor executor = sketch.executor(options);
  TensorMap found = capture_all(executor);
  for (const auto& [name, expected] : capture_all(reference)) {
    const std::string problem =
        difference(found[name], expected, tolerance, options.precision != Precision::kFp32);
    if (!problem.empty()) return strf("tensor '{}': {}", name, problem);
  }

  std::map<std::string, Guarded> outputs;
  for (const TensorInfo& output : executor.outputs()) {
    const Tensor observed = found[output.name] = executor.get_output(output.name);
    executor.set_output_zero_copy(output.name,
                                  outputs.try_emplace(output.name, observed).first->second.tensor);
  }
  for (int run = 0; run < 3; ++run) executor.run();  // A device may replay the later ones.
  for (const auto& [name, output] : outputs) {
    if (!output.intact()) return strf("a byte beside '{}' was overwritten", name);
    if (!same_bits(output.tensor, found[name])) return strf("capturing changed '{}'", name);
  }
  return "";
}

}  // namespace opscope::testing
