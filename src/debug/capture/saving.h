// What a DebugExecutor writes to the disk, and reads back.
#pragma once

#include "debug/capture/capture.h"
#include "opscope/debug_executor.h"

namespace opscope {

/// Rather than a folder.
bool is_one_file_dump(const std::filesystem::path& path);

using CallReceiver = std::function<void(const ObservedTensor&, std::optional<int64_t> call)>;

/// `capture_tensors` for one call, or for as many as the options say.
void capture_calls(DebugImpl& executor, const CaptureOptions& options, const CallReceiver& receive);

int64_t dump_tensors(DebugImpl& executor, const std::filesystem::path& path,
                     const CaptureOptions& options);

std::vector<std::filesystem::path> extract_nodes(DebugImpl& executor,
                                                 const std::filesystem::path& path,
                                                 const ExtractOptions& options);

void save_live_tensors(DebugImpl& executor, const std::filesystem::path& folder, NodeId node);
void restore_live_tensors(DebugImpl& executor, const std::filesystem::path& folder);

}  // namespace opscope
