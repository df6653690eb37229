#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>

namespace opscope {

/// A kernel's name for each CPU, number of threads and kind of step.
using TuningFile = std::map<std::tuple<std::string, int, std::string>, std::string>;

TuningFile read_tuning(const std::filesystem::path& path);
void write_tuning(const std::filesystem::path& path, const TuningFile& choices);

}  // namespace opscope
