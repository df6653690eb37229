#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/layout.h"

namespace opscope {

/// Walks N tensors of one shape together, a row at a time. Neighbouring axes that every tensor
/// steps through as one are merged, so that rows are as long as they can be.
template <int N>
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  /// `order` lists the axes from outermost to innermost; empty means row-major.
  StridedLoop(const Shape& shape, const std::array<Strides, N>& strides,
              const std::vector<int>& order = {}) {
    for (int i = 0; i < rank_of(shape); ++i) {
      const int source = order.empty() ? i : order[i];
      count_ *= shape[source];
      if (shape[source] == 1) continue;
      Axis axis{shape[source], {}};
      bool merges = !outer_.empty();
      for (int k = 0; k < N; ++k) {
        axis.strides[k] = strides[k][source];
        merges = merges && outer_.back().strides[k] == axis.strides[k] * axis.size;
      }
      if (merges) {
        axis.size *= outer_.back().size;
        outer_.pop_back();
      }
      outer_.push_back(axis);
    }
    if (!outer_.empty()) {
      row_ = outer_.back();
      outer_.pop_back();
    }
  }

  int64_t count() const { return count_; }
  const Axis& row() const { return row_; }
  const std::vector<Axis>& outer() const { return outer_; }

  /// The offsets of the first element of a row.
  Offsets row_offsets(int64_t row) const {
    Offsets offsets{};
    for (auto axis = outer_.rbegin(); axis != outer_.rend() && row > 0; ++axis) {
      for (int k = 0; k < N; ++k) offsets[k] += row % axis->size * axis->strides[k];
      row /= axis->size;
    }
    return offsets;
  }

  /// Calls `visit(offsets, length)` for each row, or part of one, among elements [begin, end).
  template <class Visit>
  void for_rows(int64_t begin, int64_t end, Visit&& visit) const {
    if (begin >= end) return;
    int64_t row = begin / row_.size;
    for (int64_t column = begin % row_.size; begin < end; column = 0) {
      const int64_t length = std::min(row_.size - column, end - begin);
      Offsets offsets = row_offsets(row++);
      for (int k = 0; k < N; ++k) offsets[k] += column * row_.strides[k];
      visit(offsets, length);
      begin += length;
    }
  }

  /// Calls `visit(offsets)` for each element.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for_rows(0, count_, [&](Offsets offsets, int64_t length) {
      for (int64_t i = 0; i < length; ++i) {
        visit(offsets);
        for (int k = 0; k < N; ++k) offsets[k] += row_.strides[k];
      }
    });
  }

 private:
  int64_t count_ = 1;
  Axis row_{1, {}};
  std::vector<Axis> outer_;
};

}  // namespace opscope
