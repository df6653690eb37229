// What the verbs share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "command_line.h"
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
int extract(CommandLine& line);
int vectors(CommandLine& line);

inline constexpr int kFoundSomething = 1;

/// A model, its inputs and how to run it.
struct Setup {
  std::string model;
  LoadOptions load;
  ExecutorOptions executor;

  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::uint64_t seed = 0;
  std::string save_inputs;

  /// MODEL and all of the options below.
  void declare(CommandLine& line);
  void declare_model(CommandLine& line);
  void declare_loading(CommandLine& line);
  void declare_running(CommandLine& line);

  /// With the options in `text` on top of these.
  Setup with(const std::string& verb, const std::string& text) const;

  Model load_model() const { return Model::load(model, load); }

  /// An executor with its inputs read from files, or generated.
  DebugExecutor prepare(const Model& loaded) const;
  DebugExecutor prepare() const { return prepare(load_model()); }
};

void declare_log_level(CommandLine& line);
void declare_node(CommandLine& line, const char* name, const std::string& help,
                  std::optional<NameOrIndex>& node);

}  // namespace opscope::command
