// A folder of checkpoints, each in a folder that is named by its serial number.
#pragma once

#include <map>
#include <memory>

#include "formats/dumps/tensor_folder.h"

namespace opscope {

/// Those that exist, complete or not.
std::map<std::int64_t, std::filesystem::path> serial_folders(const std::filesystem::path& series);

/// `folder` itself if it has a manifest, else the newest complete checkpoint in it.
std::unique_ptr<FolderReader> open_newest(const std::filesystem::path& folder);

/// Removes what is older than the newest `keep` complete ones.
void prune(const std::filesystem::path& series, std::int64_t keep);

}  // namespace opscope
