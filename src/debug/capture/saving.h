// What a DebugExecutor writes to the disk, and reads back.
#pragma once

#include "debug/debug_impl.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// Rather than a folder.
bool is_one_file_dump(const std::filesystem::path& path);

int64_t dump_tensors(DebugImpl& executor, const std::filesystem::path& path,
                     const CaptureOptions& options);

std::vector<std::filesystem::path> extract_nodes(DebugImpl& executor,
                                                 const std::filesystem::path& path,
                                                 const ExtractOptions& options);

void save_live_tensors(DebugImpl& executor, const std::filesystem::path& folder, NodeId node);
void restore_live_tensors(DebugImpl& executor, const std::filesystem::path& folder);

}  // namespace opscope
