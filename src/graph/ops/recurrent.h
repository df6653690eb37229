#pragma once

#include "graph/op_context.h"

namespace opscope {

/// The sizes of an RNN, a GRU or an LSTM, and where its rows lie.
struct Recurrence {
  enum Input { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

  /// Of DynamicQuantizeLSTM's W or R. The zero point is the next input.
  static int scale_of(int weights) { return kPeepholes + 1 + 2 * (weights - kW); }

  explicit Recurrence(const OpContext& op);

  int64_t gates = 1;  ///< 1, 3 or 4, in that order of the three ops.
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;  ///< Of an input row.
  int64_t hidden = 0;
  int64_t directions = 1;
  bool reversed = false;
  bool batch_first = false;

  /// DynamicQuantizeLSTM. W and R are transposed and have 8 bits. What multiplies them is rounded
  /// as by DynamicQuantizeLinear: X as a whole, up to the longest sequence's end, and each step's
  /// state for the whole batch. ONNX Runtime does so on one thread; on more it splits the batch.
  bool quantized = false;
  bool gives_all_steps = false;

  /// Whether a sequence's state counts towards that range at turn `i`. ONNX Runtime reads it from Y
  /// if there is one, where it is 0 past the sequence's end.
  bool state_counts(int64_t i, int64_t length) const { return i <= length || !gives_all_steps; }

  bool goes_back(int64_t direction) const { return reversed || direction == 1; }
  int64_t input_row(int64_t step, int64_t item) const {
    return batch_first ? item * steps + step : step * batch + item;
  }
  int64_t output_row(int64_t step, int64_t direction, int64_t item) const {
    return batch_first ? (item * steps + step) * directions + direction
                       : (step * directions + direction) * batch + item;
  }
  int64_t state_row(int64_t direction, int64_t item) const {
    return batch_first ? item * directions + direction : direction * batch + item;
  }

  /// As in ONNX Runtime, a sequence of length 0 ends with a state of 0, and not its initial one.
  bool keeps_state(int64_t length) const { return length > 0 || steps == 0; }

  /// Throws unless one sequence's length is in range.
  int64_t checked_length(int64_t length) const;
};

}  // namespace opscope
