// The whole public API.
#pragma once

#include "opscope/custom_op.h"
#include "opscope/debug_executor.h"
#include "opscope/error.h"
#include "opscope/graph_executor.h"
#include "opscope/inputs.h"
#include "opscope/library.h"
#include "opscope/model.h"
#include "opscope/reports.h"
#include "opscope/tensor.h"
#include "opscope/tensor_files.h"
