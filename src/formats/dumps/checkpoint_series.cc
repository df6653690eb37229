#include "formats/dumps/checkpoint_series.h"

#include "opscope/checkpoints.h"
#include "runtime/errors.h"

namespace opscope {

namespace fs = std::filesystem;

std::map<std::int64_t, fs::path> serial_folders(const fs::path& series) {
  std::map<std::int64_t, fs::path> folders;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(series, error)) {
    const auto serial = number_in<std::int64_t>(entry.path().filename().string());
    if (serial && *serial >= 0) folders[*serial] = entry.path();
  }
  if (error) throw file_error("read the folder", series, error.value());
  return folders;
}

std::unique_ptr<FolderReader> open_newest(const fs::path& folder) {
  if (fs::exists(folder / "manifest.json")) return std::make_unique<FolderReader>(folder);
  for (;;) {
    fs::path newest;
    for (const auto& entry : serial_folders(folder)) {
      if (is_complete(entry.second)) newest = entry.second;
    }
    if (newest.empty())
      throw invalid("{}: expected a complete checkpoint or dump, found none", folder);
    try {
      return std::make_unique<FolderReader>(newest);
    } catch (const Error&) {
      if (is_complete(newest)) throw;  // Otherwise it has just been pruned, for a newer one.
    }
  }
}

void prune(const fs::path& series, std::int64_t keep) {
  const std::map<std::int64_t, fs::path> folders = serial_folders(series);
  for (auto entry = folders.rbegin(); entry != folders.rend(); ++entry) {
    const fs::path& folder = entry->second;
    if (keep > 0) {
      keep -= is_complete(folder) ? 1 : 0;
      continue;
    }
    try {
      if (fs::is_directory(fs::symlink_status(folder))) remove_folder(folder, kCheckpoint);
    } catch (const std::exception&) {
      if (fs::exists(folder)) throw;  // Otherwise another writer has pruned it.
    }
  }
}

TensorMap load_checkpoint(const fs::path& folder) {
  return guarded([&] {
    const std::unique_ptr<FolderReader> reader = open_newest(folder);
    TensorMap tensors;
    for (const FolderEntry& entry : reader->manifest().tensors) {
      tensors[name_with_trips(entry.name, entry.place())] = reader->read(entry).clone();
    }
    return tensors;
  });
}

}  // namespace opscope
