#include "kernels/cpu/windows/window_lines.h"

namespace opscope {

std::vector<WindowLines::Stretch> WindowLines::stretches(const PlaneWindow::Axis& axis) {
  std::vector<Stretch> list;
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto taps_before = [&](int64_t end) {
      return std::clamp<int64_t>(ceil_div(end - axis.origin(i), axis.dilation), 0, axis.kernel);
    };
    const Stretch next{{i, i + 1},
                       {taps_before(0), taps_before(axis.input)},
                       taps_before(axis.input + axis.pad_end)};
    if (!list.empty() && list.back().taps.begin == next.taps.begin &&
        list.back().taps.end == next.taps.end && list.back().padded == next.padded) {
      list.back().outputs.end = i + 1;
    } else {
      list.push_back(next);
    }
  }
  return list;
}

}  // namespace opscope
