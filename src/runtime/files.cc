#include "runtime/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

#include "runtime/errors.h"
#include "runtime/file_guard.h"
#include "runtime/limits.h"
#include "runtime/process.h"
#include "runtime/watch.h"

namespace opscope {
namespace {

thread_local OutputGroup* open_group = nullptr;

struct Unmap {
  std::uintptr_t start;
  std::size_t bytes;
  void operator()(const void* data) const { munmap(const_cast<void*>(data), bytes); }
};

void check_size(std::int64_t bytes, const std::filesystem::path& path) {
  if (bytes <= limits().file_bytes) return;
  within(path.string(), [&] { throw_over_limit(&Limits::file_bytes, strf("{} bytes", bytes)); });
}

Bytes read_stream(int descriptor, const std::filesystem::path& path) {
  auto content = std::make_shared<std::string>();
  std::array<char, 65536> block{};
  for (;;) {
    poll_watcher();
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count == 0) return {*content, content};
    if (count < 0 && errno != EINTR) throw file_error("read", path, errno);
    if (count > 0) content->append(block.data(), count);
    check_size(std::ssize(*content), path);
  }
}

}  // namespace

Bytes Bytes::copy_of(std::string_view content) {
  auto copy = std::make_shared<const std::string>(content);
  return {*copy, copy};
}

Bytes map_file(const std::filesystem::path& path) {
  note_input(path);
  return map_own_file(path);
}

Bytes map_own_file(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw file_error("open", path, errno);
  const Descriptor closer(descriptor, "open a file");
  return map_descriptor(descriptor, path);
}

Bytes map_descriptor(int descriptor, const std::filesystem::path& path) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) throw file_error("read", path, errno);
  if (S_ISDIR(status.st_mode)) throw invalid("expected a file at '{}', found a folder", path);
  if (S_ISFIFO(status.st_mode)) return read_stream(descriptor, path);
  if (!S_ISREG(status.st_mode)) throw invalid("expected a file at '{}', found a device", path);
  check_size(status.st_size, path);
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes == 0) return Bytes::copy_of("");
  const void* data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) throw file_error("map", path, errno);
  return {{static_cast<const char*>(data), bytes},
          {data, Unmap{reinterpret_cast<std::uintptr_t>(data), bytes}}};
}

void release_pages(const std::shared_ptr<const void>& owner, const void* data, std::size_t bytes) {
  const Unmap* mapping = std::get_deleter<Unmap>(owner);
  if (mapping == nullptr || bytes == 0) return;
  // Any other memory would be zeroed. An address below the start wraps round to a huge offset.
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(data) - mapping->start;
  if (offset > mapping->bytes || bytes > mapping->bytes - offset) return;
  // A fault may map as much as a huge page around it, so that much is let go of too.
  constexpr std::size_t kAround = std::size_t{2} << 20;
  const std::size_t first = offset - std::min(offset, kAround);
  const std::size_t into_page = first % getpagesize();
  madvise(const_cast<char*>(static_cast<const char*>(data)) - (offset - first) - into_page,
          std::min(offset + bytes, mapping->bytes) - first + into_page, MADV_DONTNEED);
}

OutputFile::OutputFile(const std::filesystem::path& path) : path_(path) {
  static std::atomic<int> serial = 0;
  expect_not_input(path);
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    if (exists) path_ = std::filesystem::canonical(path);  // Write through a symbolic link.
    temporary_ = path_.parent_path() / strf(".opscope-{}-{}.tmp", getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                       exists ? status.st_mode & 0777 : 0666);
  }
  if (descriptor_ < 0) throw file_error("write", path, errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) { write_all(descriptor_, bytes, path_); }

void OutputFile::commit() {
  // A file system starts the writing by itself only for a file that is renamed over another.
  if (open_group) sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
  if (close(std::exchange(descriptor_, -1)) != 0) throw file_error("write", path_, errno);
  if (temporary_.empty()) return;
  if (open_group) {
    open_group->files_.push_back({temporary_, path_});
  } else if (rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw file_error("write", path_, errno);
  }
  temporary_.clear();
}

OutputGroup::OutputGroup() : outer_(std::exchange(open_group, this)) {}

OutputGroup::~OutputGroup() {
  open_group = outer_;
  for (const Waiting& file : files_) unlink(file.temporary.c_str());
}

// The old files step aside, last first, and then the new ones come, first first. A failure undoes
// every move so far.
void OutputGroup::commit() {
  if (outer_) {
    outer_->files_.insert(outer_->files_.end(), files_.begin(), files_.end());
    files_.clear();
    return;
  }
  poll_watcher();
  std::vector<std::pair<std::string, std::string>> moves;
  const auto move = [&](const std::string& from, const std::string& to, const Waiting& file) {
    if (rename(from.c_str(), to.c_str()) != 0) {
      const int error = errno;
      for (auto done = moves.rbegin(); done != moves.rend(); ++done)
        rename(done->second.c_str(), done->first.c_str());
      throw file_error("write", file.path, error);
    }
    moves.emplace_back(from, to);
  };
  for (auto file = files_.rbegin(); files_.size() > 1 && file != files_.rend(); ++file) {
    if (access(file->path.c_str(), F_OK) == 0)
      move(file->path, file->temporary.string() + ".old", *file);
  }
  const std::size_t old_files = moves.size();
  for (const Waiting& file : files_) move(file.temporary, file.path, file);
  files_.clear();
  for (std::size_t i = 0; i < old_files; ++i) unlink(moves[i].second.c_str());
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "opscope-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw file_error("create the folder", pattern, errno);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

void write_all(int descriptor, std::string_view bytes, const std::filesystem::path& path) {
  constexpr std::size_t kMostAtOnce = std::size_t{1} << 25;  // So that it can be interrupted.
  while (!bytes.empty()) {
    poll_watcher();
    const ssize_t count = write(descriptor, bytes.data(), std::min(bytes.size(), kMostAtOnce));
    if (count < 0 && errno != EINTR) throw file_error("write", path, errno);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void sync_to_disk(const std::filesystem::path& path, bool whole_system) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == EACCES) return;  // A folder that may be written but not listed.
  if (descriptor < 0) throw file_error("open", path, errno);
  const Descriptor closer(descriptor, "open a file");
  if ((whole_system ? syncfs(descriptor) : fsync(descriptor)) != 0 && errno != EINVAL) {
    throw file_error("write", path, errno);
  }
}

FolderLock::FolderLock(const std::filesystem::path& folder, Kind kind)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw file_error("open the folder", folder, errno);
  while (flock(descriptor_, kind == kShared ? LOCK_SH : LOCK_EX) != 0 && errno == EINTR) {
  }
}

FolderLock::~FolderLock() { close(descriptor_); }

bool FolderLock::is_free(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) return false;
  const Descriptor closer(descriptor, "open a file");
  return flock(descriptor, LOCK_EX | LOCK_NB) == 0;
}

}  // namespace opscope
