#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

namespace opscope {

/// Read-only bytes, and what keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes copy_of(std::string_view content);
  Bytes part(std::string_view inside) const { return {inside, owner}; }
};

/// Maps a file, so that only the pages used are ever read. A pipe is read whole instead.
Bytes map_file(const std::filesystem::path& path);

/// The same for a writer's look at what it is about to replace, which is no input to be guarded.
Bytes map_own_file(const std::filesystem::path& path);

/// The same for an open file; `path` is for messages.
Bytes map_descriptor(int descriptor, const std::filesystem::path& path);

/// If `owner` is a mapped file and this range lies in it, lets go of the range's pages, which are
/// read again on demand.
void release_pages(const std::shared_ptr<const void>& owner, const void* data, std::size_t bytes);

/// A file that takes the place of `path` only on `commit`, so that a failure loses nothing and a
/// mapped older version stays intact. A device or pipe is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

/// While it lives, the OutputFiles that this thread commits only wait. Its own `commit` puts them
/// all in place, or none. Even a kill never leaves old ones beside new ones, nor a new one without
/// those committed before it, so commit last the file that names the others. A group inside another
/// joins it.
class OutputGroup {
 public:
  OutputGroup();
  OutputGroup(const OutputGroup&) = delete;
  OutputGroup& operator=(const OutputGroup&) = delete;
  ~OutputGroup();

  void commit();

 private:
  friend class OutputFile;

  struct Waiting {
    std::filesystem::path temporary;
    std::filesystem::path path;
  };

  OutputGroup* outer_;
  std::vector<Waiting> files_;
};

/// A new folder, which is removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

void write_file(const std::filesystem::path& path, std::string_view content);

void write_all(int descriptor, std::string_view bytes, const std::filesystem::path& path);

/// Waits until a file's content or a folder's names are on the disk; or those of its whole file
/// system.
void sync_to_disk(const std::filesystem::path& path, bool whole_system = false);

/// An advisory lock, which a killed process gives up. Where a file system has none, it is a no-op.
class FolderLock {
 public:
  enum Kind { kShared, kExclusive };

  FolderLock(const std::filesystem::path& folder, Kind kind);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// Whether it is a folder, and certainly not locked.
  static bool is_free(const std::filesystem::path& folder);

 private:
  int descriptor_;
};

}  // namespace opscope
