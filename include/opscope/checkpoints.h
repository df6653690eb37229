#pragma once

#include <filesystem>

#include "opscope/tensor.h"

namespace opscope {

/// The tensors of a checkpoint or a dump, with their checksums verified. For a folder of numbered
/// checkpoints, those of the newest complete one.
TensorMap load_checkpoint(const std::filesystem::path& folder);

}  // namespace opscope
