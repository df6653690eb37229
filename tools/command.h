// What the verbs share. Only main.cc knows the argument parser.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "opscope/opscope.h"

namespace opscope::command {

struct Arguments {
  std::string model;
  LoadOptions load;
  ExecutorOptions executor;

  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::uint64_t seed = 0;
  std::string save_inputs;

  std::string format;  ///< Empty: as the output file's extension says, or else a table.
  std::string output;
  int top = -1;  ///< Rows of a table: 0 for all, and -1 for a screenful on a terminal.

  bool plan = false;
  bool device_kernels = false;
  int runs = 0;
  int warmup = 3;
  TimingOptions timing;
  CaptureOptions capture;
};

void inspect(const Arguments& arguments);
void convert(const Arguments& arguments);
void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void time(const Arguments& arguments);
void profile(const Arguments& arguments);
void tune(const Arguments& arguments);
void dump(const Arguments& arguments);

/// An executor with its inputs read from files, or generated.
DebugExecutor prepare_executor(const Model& model, const Arguments& arguments);

inline DebugExecutor prepare_executor(const Arguments& arguments) {
  return prepare_executor(Model::load(arguments.model, arguments.load), arguments);
}

}  // namespace opscope::command
