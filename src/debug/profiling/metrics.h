#pragma once

#include "opscope/metrics.h"

namespace opscope {

/// What a collector from `builtin_metrics` counts; nothing for any other.
std::vector<std::string> builtin_metric_names(const MetricCollector* collector);

}  // namespace opscope
