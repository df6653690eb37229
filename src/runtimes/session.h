#pragma once

#include "runtimes/adapter.h"
#include "runtimes/source_model.h"

namespace opscope {

class RuntimeExecutor::Impl {
 public:
  Impl(const std::filesystem::path& path, const RuntimeOptions& runtime, const LoadOptions& load)
      : model(path, load), options(runtime), adapter_(std::make_unique<Adapter>(runtime)) {}

  /// A new one if the last has ended.
  Adapter& adapter();

  void set_input(const NameOrIndex& input, const Tensor& value);
  void check_inputs() const;

  SourceModel model;
  RuntimeOptions options;
  TensorMap inputs;
  std::optional<TensorMap> results;

 private:
  std::unique_ptr<Adapter> adapter_;
};

/// The model as the runtime has loaded it, with the current inputs.
class Session {
 public:
  /// What the adapter says of itself.
  struct About {
    RuntimeInfo runtime{};
    std::string provider{};
    std::string precision{};
    std::string warning{};
    int threads = 0;
    bool profiles = false;
  };

  /// `tensors` are the inner ones that it is to return.
  explicit Session(RuntimeExecutor::Impl& runtime, const std::vector<std::string>& tensors = {},
                   bool profiled = false);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const About& about() const { return about_; }

  /// Runs at least once and for so long, and returns each run's microseconds.
  std::vector<double> run(double seconds = 0);

  /// Those of the latest run, read-only. It is an error if one of the model's outputs is missing.
  TensorMap tensors();

  /// What its profiler has recorded, after which it cannot run.
  Json profile() { return call("profile", "ending its profile"); }

  /// Python that makes `outputs` from `model` and `inputs`.
  std::string script() { return call("script", "writing a script").get<std::string>(); }

  /// Waits until none of the runtime's threads spins.
  void rest() { adapter_.call({{"command", "rest"}}, "resting"); }

 private:
  Json call(const char* command, std::string_view doing, Json arguments = Json::object());

  const RuntimeExecutor::Impl& runtime_;
  Adapter& adapter_;
  TemporaryFolder folder_;
  About about_;
};

/// Throws unless the options ask for a single call.
template <class Options>
void expect_one_call(const Options& options) {
  if (options.calls != 0 || options.decode != 0)
    throw Error(ErrorCode::kUnsupported,
                "another runtime makes single calls; expected neither calls nor decode");
}

}  // namespace opscope
