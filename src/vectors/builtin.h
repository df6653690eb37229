// The cases that LiteRT's own ops compute, whether they come from a spec or from a .tflite file.
#pragma once

#include "vectors/lite_graph.h"

namespace opscope {

/// One op with its integers, as a .tflite file has it. An SVDF's input may have a further, first
/// axis for several calls.
struct Builtin {
  std::string op{};
  std::vector<Coded> inputs{};  ///< An omitted one is undefined.
  Attributes options{};
  Levels output{};
  std::pair<int64_t, int64_t> clamp{INT16_MIN, INT16_MAX};
};

// An LSTM's inputs. There are four of each of the first three, for its gates.
inline constexpr int kLstmWeights = 1;
inline constexpr int kLstmRecurrent = 5;
inline constexpr int kLstmBiases = 12;
inline constexpr int kLstmHidden = 18;
inline constexpr int kLstmCell = 19;
inline constexpr int kLstmInputs = 24;

/// Fills in `golden`, which has its name. False, with nothing changed, for another op or a form
/// of it that CMSIS-NN lacks.
bool write_builtin(const Builtin& builtin, Golden& golden);

// Its parts.
void write_svdf(const Builtin& builtin, Golden& golden);
void write_lstm(const Builtin& builtin, Golden& golden);

/// Makes this the case's graph, and returns its output.
Tensor adopt_graph(const LiteGraph& graph, Golden& golden);

/// The macros NAME_MULTIPLIER and NAME_SHIFT.
void define_multiplier(const std::string& name, double ratio, Golden& golden);

}  // namespace opscope
