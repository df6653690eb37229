#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "formats/json/text.h"
#include "opscope/error.h"
#include "opscope/runtime_executor.h"
#include "runtime/files.h"
#include "runtime/process.h"

namespace opscope {

/// The Python process that runs an adapter; python/opscope_adapters/host.py has its commands.
/// Destroying it leaves no process and no file.
class Adapter {
 public:
  explicit Adapter(const RuntimeOptions& options);

  /// The command's result. `doing` is for messages, as in "loading the model". If no reply comes,
  /// the process is killed.
  Json call(const Json& command, std::string_view doing);

  bool is_alive() const { return process_ != nullptr; }
  const std::filesystem::path& folder() const { return folder_.path(); }

 private:
  void start();
  std::string exchange(const std::string& line, std::string_view doing);
  Error death(std::string_view doing);
  std::filesystem::path log() const { return folder() / "log.txt"; }

  RuntimeOptions options_;
  TemporaryFolder folder_;
  std::unique_ptr<Descriptor> commands_;
  std::optional<Descriptor> lifeline_;  // Its closing ends the process, even if this one is killed.
  std::unique_ptr<Process> process_;
};

/// Whether `--runtime` takes this word.
bool names_a_runtime(const std::string& word);

}  // namespace opscope
