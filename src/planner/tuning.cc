#include "planner/tuning.h"

#include <algorithm>
#include <fstream>
#include <utility>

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

Tuning::Tuning(const ExecutorOptions& options, KernelChoices choices)
    : file_(options.tuning), choices_(std::move(choices)) {
  if (file_.empty() || !choices_.empty()) return;
  const std::string cpu = cpu_name();
  const std::vector<std::string> known = cpu_kernels().rivals();
  for (const auto& [key, kernel] : read_tuning(file_)) {
    if (std::get<0>(key) != cpu || std::get<1>(key) != options.threads) continue;
    choices_[std::get<2>(key)] = kernel;
    if (std::count(known.begin(), known.end(), kernel) == 0) {
      log_at(LogLevel::kWarn,
             "{}: this build cannot choose the kernel '{}', so the default is used", file_, kernel);
    } else if (!std::get<2>(key).empty()) {
      unused_[std::get<2>(key)];
    }
  }
  if (choices_.empty()) {
    log_at(LogLevel::kWarn, "{} has no choices for '{}' on {}, so the defaults are used", file_,
           cpu, count_of(options.threads, "thread"));
  } else {
    log_at(LogLevel::kInfo, "{} has {} for this machine", file_,
           count_of(choices_.size(), "choice"));
  }
}

Tuning::~Tuning() {
  try {
    if (std::uncaught_exceptions() == 0) warn_of_unused();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it was only a warning.
  }
}

std::string Tuning::kernel_for(const std::string& key) const {
  auto found = choices_.find(key);
  if (found == choices_.end()) found = choices_.find("");
  return found == choices_.end() ? "" : found->second;
}

void Tuning::note_step(const std::string& key, const std::string& kernel,
                       const std::vector<std::string>& declined) {
  planned_ = true;
  const auto entry = unused_.find(key);
  if (entry == unused_.end()) return;
  const std::string& chosen = choices_.at(key);
  if (kernel.substr(0, kernel.find('/')) == chosen) {
    unused_.erase(entry);
    return;
  }
  const auto own = std::find_if(declined.begin(), declined.end(), [&](const std::string& reason) {
    return reason.starts_with(chosen + ": ");
  });
  entry->second = strf("'{}' runs on {} ({})", key, kernel,
                       own == declined.end() ? chosen + ": not for this step" : *own);
}

void Tuning::warn_of_unused() {
  constexpr std::size_t kMostNamed = 3;
  if (!planned_ || unused_.empty()) return;
  std::vector<std::string> unmet;
  std::vector<std::string> declined;
  for (const auto& [key, reason] : std::exchange(unused_, {}))
    reason.empty() ? unmet.push_back(key) : declined.push_back(reason);
  const std::string all = count_of(choices_.size(), "choice");
  if (!unmet.empty()) {
    log_at(LogLevel::kWarn, "{}: no step at these shapes matches {} of {}: {}", file_, unmet.size(),
           all, quoted_list(unmet, kMostNamed));
  }
  if (const std::size_t count = declined.size(); count > 0) {
    declined.resize(std::min(count, kMostNamed));
    log_at(LogLevel::kWarn, "{}: the kernel declined in {} of {}: {}", file_, count, all,
           join(declined, "; "));
  }
}

}  // namespace opscope
