// Dumps, checkpoints and reproducers are all such a folder: files, manifest.json with their
// checksums, and _SUCCESS.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opscope/numerics.h"
#include "runtime/files.h"

namespace opscope {

inline constexpr const char* kDump = "dump";
inline constexpr const char* kCheckpoint = "checkpoint";
inline constexpr const char* kReproducer = "reproducer";

struct FolderEntry {
  std::string name{};
  std::string node{};
  bool recomputed = false;
  std::vector<std::int64_t> trips{};
  std::optional<TensorStats> stats{};
  bool replaced = false;      ///< In a debugger's checkpoint: it came from `set_tensor`.
  std::int64_t position = 0;  ///< The manifest is sorted by this.
  std::optional<std::int64_t> call{};

  /// Any call, and then the trips.
  std::vector<std::int64_t> place() const;

  // The writer's.
  TensorType type{};
  std::string file{};
  std::string checksum{};
};

struct Manifest {
  std::string kind{};
  std::vector<FolderEntry> tensors{};
  std::vector<FolderEntry> files{};  ///< Those that are not one tensor each.

  std::string to_json() const;
  static Manifest parse(std::string_view text);
};

/// "t", or "t@2" in the third trip of a loop: a tensor's name where there is no manifest.
std::string name_with_trips(const std::string& name, const std::vector<std::int64_t>& trips);

/// Whenever it is stopped, the folder is as it was, or new and whole, or has no _SUCCESS and held
/// nothing whole before. It removes and replaces only files that a manifest lists with their
/// checksum. Any number of processes may write one folder: the last to finish wins.
class FolderWriter {
 public:
  /// The folder must be new, empty or of the same kind; with `beside_others`, it may be any.
  FolderWriter(std::filesystem::path folder, std::string kind, bool beside_others = false);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;

  /// Without `finish`, removes what it wrote.
  ~FolderWriter();

  /// An entry with `stats` gets no file.
  void add(FolderEntry entry, const Tensor& tensor);

  /// Adds whatever files `write` makes in the folder that it is given. They keep their names.
  void add_files(const std::function<void(const std::filesystem::path&)>& write);

  void finish();

 private:
  void choose_names(const std::vector<std::string>& owned);

  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::optional<FolderLock> staging_lock_;
  bool created_ = false;
  Manifest manifest_;
};

/// Keeps writers from finishing while it lives.
class FolderReader {
 public:
  /// Throws unless the folder is complete.
  explicit FolderReader(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  /// Read-only, in the mapped file, and checked against its checksum.
  Tensor read(const FolderEntry& entry) const;

 private:
  std::filesystem::path folder_;
  FolderLock lock_;
  Manifest manifest_;
};

bool is_complete(const std::filesystem::path& folder);

/// Removes what writers of this kind have left in the folder, and then the folder if it is empty.
void remove_folder(const std::filesystem::path& folder, const std::string& kind);

}  // namespace opscope
