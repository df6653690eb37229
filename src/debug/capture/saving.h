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

/// Saves what `capture` hands to the receiver that it is given.
int64_t dump_tensors(const std::filesystem::path& path, const CaptureOptions& options,
                     const std::function<void(const CallReceiver&)>& capture);

/// The nodes that the options name, and those between them, producers first.
std::vector<NodeId> nodes_to_extract(const ResolvedGraph& graph, const ExtractOptions& options);

/// `script`, if set, is given the three files' names, and returns the text of a fourth.
std::vector<std::filesystem::path> extract_nodes(
    DebugImpl& executor, const std::filesystem::path& path, const ExtractOptions& options,
    const std::function<std::string(const std::vector<std::filesystem::path>&)>& script = {});

void save_live_tensors(DebugImpl& executor, const std::filesystem::path& folder, NodeId node);
void restore_live_tensors(DebugImpl& executor, const std::filesystem::path& folder);

}  // namespace opscope
