#pragma once

#include "graph/op_context.h"

namespace opscope {

/// The sizes of an RNN, a GRU or an LSTM, and where its rows lie.
struct Recurrence {
  enum Input { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

  explicit Recurrence(const OpContext& op);

  int64_t gates = 1;  ///< 1, 3 or 4, in that order of the three ops.
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;  ///< Of an input row.
  int64_t hidden = 0;
  int64_t directions = 1;
  bool reversed = false;
  bool batch_first = false;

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

  /// Throws unless one sequence's length is in range.
  int64_t checked_length(int64_t length) const;
};

}  // namespace opscope
