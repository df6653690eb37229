// What the reports on accuracy have in common.
#pragma once

#include <cmath>

#include "opscope/numerics.h"
#include "reports/table.h"
#include "runtime/text.h"

namespace opscope {

inline std::string decibels(double value) {
  return std::isnan(value) ? "-inf" : strf("{:.1f}", value);
}

inline std::string describe_data(const std::optional<DataSet>& data, int width) {
  if (!data) return "";
  std::string text;
  if (!data->path.empty()) {
    text = wrapped(strf("{} in {}; the worst is {}", count_of(data->samples, "sample"), data->path,
                        data->worst_sample),
                   width);
  }
  if (data->masks.empty()) return text;
  return text +
         wrapped(strf("Positions hidden by {} are left out", quoted_list(data->masks)), width);
}

}  // namespace opscope
