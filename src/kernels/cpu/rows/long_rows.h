#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/cpu_kernels.h"
#include "runtime/threads.h"

namespace opscope {

/// Calls `work(a, b, offset in the output, length)` along a loop from `lay_out_binary`, on as many
/// threads as it deserves. Where a short row of one operand repeats, as a gate's channels do for
/// each pixel, many rows go in one call, against copies of it side by side.
template <class T, class Work>
void for_long_rows(const StridedLoop<3>& loop, const T* a, const T* b, const Work& work) {
  constexpr int64_t kLongest = 1024;
  const int64_t size = loop.row().size;
  int repeated = kNone;
  if (!loop.outer().empty() && 4 * size <= kLongest &&
      loop.row().strides[0] + loop.row().strides[1] == 2) {
    const auto& next =
        std::min_element(loop.outer().begin(), loop.outer().end(),
                         [](const auto& x, const auto& y) { return x.strides[2] < y.strides[2]; })
            ->strides;
    for (const int i : {0, 1}) repeated = next[i] == 0 && next[1 - i] == size ? i : repeated;
  }
  if (repeated == kNone) {
    return parallel_for(loop.count(), kElementsPerThread, [&](int64_t begin, int64_t end) {
      loop.for_rows(begin, end, [&](const auto& at, int64_t length) {
        work(a + at[0], b + at[1], at[2], length);
      });
    });
  }
  parallel_for(loop.count() / size, ceil_div(kElementsPerThread, size),
               [&](int64_t begin, int64_t end) {
                 std::array<T, kLongest> copies;
                 StridedLoop<3>::Offsets first{-1, -1, -1};
                 int64_t length = 0;
                 int64_t copied = 0;
                 const auto flush = [&] {
                   for (; copied < length; copied += size)
                     std::copy_n((repeated == 0 ? a : b) + first[repeated], size, &copies[copied]);
                   if (length == 0) return;
                   work(repeated == 0 ? copies.data() : a + first[0],
                        repeated == 1 ? copies.data() : b + first[1], first[2], length);
                 };
                 loop.for_rows(begin * size, end * size, [&](const auto& at, int64_t) {
                   const bool same = at[repeated] == first[repeated];
                   if (!same || at[1 - repeated] != first[1 - repeated] + length ||
                       length + size > kLongest) {
                     flush();
                     first = at;
                     length = 0;
                     if (!same) copied = 0;
                   }
                   length += size;
                 });
                 flush();
               });
}

}  // namespace opscope
