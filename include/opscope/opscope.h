// The whole public API.
#pragma once

#include "opscope/custom_op.h"
#include "opscope/debug_executor.h"
#include "opscope/error.h"
#include "opscope/graph_executor.h"
#include "opscope/inputs.h"
#include "opscope/library.h"
#include "opscope/metrics.h"
#include "opscope/model.h"
#include "opscope/profile.h"
#include "opscope/reports.h"
#include "opscope/statistics.h"
#include "opscope/tensor.h"
#include "opscope/tensor_files.h"
#include "opscope/timeline.h"
#include "opscope/timers.h"
