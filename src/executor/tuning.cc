#include "executor/tuning.h"

#include <algorithm>
#include <fstream>

#include "formats/tuning_file.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "runtime/log.h"

namespace opscope {

std::string step_key(const std::string& op, const std::vector<Shape>& inputs, const Shape& output) {
  std::string key = op;
  for (std::size_t i = 0; i < std::min<std::size_t>(inputs.size(), 2); ++i)
    key += " " + to_string(inputs[i]);
  return key + " -> " + to_string(output);
}

std::string cpu_name() {
  std::vector<std::string> parts;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* field : {"cpu family", "model", "CPU implementer", "CPU part"}) {
      if (line.starts_with(field))
        parts.push_back(line.substr(std::min(line.find(':') + 2, line.size())));
    }
  }
  parts.emplace_back(simd_target());
  return join(parts, " / ");
}

KernelChoices load_choices(const ExecutorOptions& options) {
  KernelChoices choices;
  if (options.tuning.empty()) return choices;
  const std::string cpu = cpu_name();
  const std::vector<std::string> known = cpu_kernels().rivals();
  for (const auto& [key, kernel] : read_tuning(options.tuning)) {
    if (std::get<0>(key) != cpu || std::get<1>(key) != options.threads) continue;
    choices[std::get<2>(key)] = kernel;
    if (std::count(known.begin(), known.end(), kernel) > 0) continue;
    log_at(LogLevel::kWarn, "{}: this build cannot choose the kernel '{}', so the default is used",
           options.tuning, kernel);
  }
  if (choices.empty()) {
    log_at(LogLevel::kWarn, "{} has no choices for '{}' on {}, so the defaults are used",
           options.tuning, cpu, count_of(options.threads, "thread"));
  }
  return choices;
}

}  // namespace opscope
