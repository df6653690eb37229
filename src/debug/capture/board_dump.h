// What a board has printed or saved of a model's layers: bare values, under names such as
// "layer07_conv_2d", whose number is the node's index.
#pragma once

#include <filesystem>

#include "opscope/debug_executor.h"

namespace opscope {

/// A .txt or .log file, or a folder that has such a layer's .bin, .txt or .csv file.
bool is_board_dump(const std::filesystem::path& path);

/// Each as its node's first output, with the type that it has in this executor's run.
TensorMap read_board_dump(const std::filesystem::path& path, DebugExecutor& executor);

}  // namespace opscope
