// What the verbs share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "command_line.h"
#include "media.h"
#include "opscope/opscope.h"
#include "runtime/errors.h"

namespace opscope::command {

// Each verb declares its options, parses them, works, and returns its exit code.
int inspect(CommandLine& line);
int convert(CommandLine& line);
int run(CommandLine& line);
int bench(CommandLine& line);
int time(CommandLine& line);
int profile(CommandLine& line);
int report(CommandLine& line);
int compare(CommandLine& line);
int tune(CommandLine& line);
int dump(CommandLine& line);
int diff(CommandLine& line);
int check(CommandLine& line);
int mix(CommandLine& line);
int extract(CommandLine& line);
int vectors(CommandLine& line);
int serve(CommandLine& line);
int completion(CommandLine& line);

/// From the verb to the word at the cursor, which may be empty, as a shell gives them in COMP_LINE.
std::vector<std::string> words_to_complete();

inline constexpr int kFoundSomething = 1;

/// A model, its inputs and how to run it.
struct Setup {
  std::string model;
  LoadOptions load;
  ExecutorOptions executor;

  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::optional<std::uint64_t> seed;
  MediaOptions media;
  std::string save_inputs;
  std::filesystem::path data;  ///< With a folder of samples, no input is generated.
  bool only_plans = false;     ///< Generated inputs need no more than their shapes.
  mutable std::optional<std::uint64_t> seed_used;  ///< Once an input has been generated.

  int calls = 0;
  int decode = 0;

  std::string server;  ///< Empty to run here.
  RemoteOptions remote;

  RuntimeOptions runtime{.name = ""};  ///< Without a name, opscope runs the model.

  /// MODEL and all of the options below.
  void declare(CommandLine& line);
  void declare_model(CommandLine& line);
  void declare_loading(CommandLine& line);
  void declare_running(CommandLine& line);

  /// For the verbs that can make a series of calls.
  void declare_calls(CommandLine& line);

  /// The options with --calls and --decode.
  template <class Options>
  void give_calls(Options& options) const {
    options.calls = calls;
    options.decode = decode;
  }

  /// For the verbs that can take many samples.
  void declare_data(CommandLine& line, bool required = false);

  /// For the verbs that can run elsewhere.
  void declare_remote(CommandLine& line);

  /// For the verbs that can use another runtime.
  void declare_runtime(CommandLine& line);

  /// Changes to this runtime, or for "" to opscope, without the options of the one before.
  void use_runtime(const std::string& name);

  /// With its threads; empty for opscope. Throws for options that do not go with that.
  std::optional<RuntimeOptions> other_runtime() const;

  /// Throws if there is another runtime, or a series of calls.
  void expect_one_own_call(std::string_view feature) const;

  /// Guards a second model, tensor file or dump, which is opened only after the inputs are saved.
  void will_read(const std::string& path) const;

  /// With the options in `text` on top of these.
  Setup with(const std::string& verb, const std::string& text) const;

  GenerateOptions generate_options() const;
  Model load_model() const { return Model::load(model, load); }

  /// With `data`: those that -i adds to each sample.
  TensorMap given_inputs(const Model& loaded) const;

  /// An executor with its inputs read from files, or generated.
  DebugExecutor prepare(const Model& loaded) const;
  DebugExecutor prepare() const { return prepare(load_model()); }
  RemoteExecutor prepare_remote() const;
  RuntimeExecutor prepare_runtime() const;

  /// Gives `work` any kind.
  template <class Work>
  auto on_executor(const Work& work) const {
    if (runtime.name.empty() || !server.empty()) return on_own_executor(work);
    RuntimeExecutor other = prepare_runtime();
    return work(other);
  }

  /// For work that a RuntimeExecutor cannot do.
  template <class Work>
  auto on_own_executor(const Work& work) const {
    if (server.empty()) {
      DebugExecutor here = prepare();
      return work(here);
    }
    RemoteExecutor there = prepare_remote();
    return work(there);
  }
};

template <class Executor>
inline constexpr bool kIsLocal = std::is_same_v<std::remove_cvref_t<Executor>, DebugExecutor>;

/// The loading, input and execution options that were given, other than `used`.
std::vector<std::string> options_for_running(const CommandLine& line,
                                             std::vector<std::string> used);

/// Warns of those.
void warn_of_ignored(const CommandLine& line, std::string_view subject,
                     std::vector<std::string> used = {});

void declare_log_level(CommandLine& line);
void declare_node(CommandLine& line, const char* name, const std::string& help,
                  std::optional<NameOrIndex>& node);

}  // namespace opscope::command
