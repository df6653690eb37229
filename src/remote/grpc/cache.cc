#include "remote/grpc/cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <set>
#include <thread>

#include "formats/model_files.h"
#include "remote/grpc/queue.h"
#include "remote/grpc/sha256.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;

bool is_digest(const std::string& text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

int open_folder(const fs::path& folder) {
  if (fs::create_directories(folder / "opscope-files"))
    fs::permissions(folder / "opscope-files", fs::perms::owner_all);
  return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

}  // namespace

void check_files(const std::vector<JobFile>& files, std::uint64_t most_bytes) {
  std::map<std::string, std::uint64_t> sizes;
  double total = 0;
  for (const JobFile& file : files) {
    if (!path_inside({}, file.name).string().starts_with('@'))
      throw invalid("expected a file's name to start with @, found '{}'", file.name);
    const auto [known, is_new] = sizes.emplace(file.sha256, file.size);
    if (!is_digest(file.sha256) || known->second != file.size)
      throw invalid("expected a SHA-256 and its size for '{}'", file.name);
    if (is_new) total += static_cast<double>(file.size);
  }
  if (total <= static_cast<double>(most_bytes)) return;
  throw invalid(
      "the upload is too large: expected at most {} bytes, found {:.0f}; the server's --max-upload "
      "and --cache-size set that",
      most_bytes, total);
}

CacheLease::CacheLease(const fs::path& folder, const std::function<void()>& waiting)
    : lock_(open_folder(folder), "open the cache's folder"),
      files_(folder / "opscope-files"),
      job_(folder / "opscope-job") {
  while (flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    waiting();
    std::this_thread::sleep_for(kHeartbeat);
  }
  fs::remove_all(job_);  // A killed server's.
  fs::create_directory(job_);
  fs::permissions(job_, fs::perms::owner_all);
}

CacheLease::~CacheLease() {
  std::error_code ignored;
  fs::remove_all(job_, ignored);
}

std::vector<std::uint32_t> CacheLease::make_room(const std::vector<JobFile>& files,
                                                 std::uint64_t most_bytes) {
  std::vector<std::uint32_t> wanted;
  std::set<std::string> needed;
  std::uint64_t total = 0;
  for (std::uint32_t i = 0; i < files.size(); ++i) {
    const JobFile& file = files[i];
    if (!needed.insert(file.sha256).second) continue;
    total += file.size;
    std::error_code absent;
    if (fs::file_size(files_ / file.sha256, absent) == file.size && !absent) {
      fs::last_write_time(files_ / file.sha256, fs::file_time_type::clock::now());
    } else {
      wanted.push_back(i);
    }
  }
  std::multimap<fs::file_time_type, fs::directory_entry, std::greater<>> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(files_)) {
    const std::string name = entry.path().filename().string();
    if (is_digest(name) && !needed.contains(name)) others.emplace(entry.last_write_time(), entry);
  }
  for (const auto& [used, entry] : others) {
    total += entry.file_size();
    if (total > most_bytes) fs::remove(entry.path());
  }
  return wanted;
}

void CacheLease::receive(const JobFile& file, const std::function<std::string_view()>& next) {
  const fs::path partial = job_ / "upload";
  OutputFile output(partial);
  Sha256 hash;
  for (std::uint64_t left = file.size; left > 0;) {
    const std::string_view chunk = next();
    if (chunk.empty() || chunk.size() > left)
      throw invalid("expected {} bytes for '{}', found another number", file.size, file.name);
    hash.add(chunk);
    output.write(chunk);
    left -= chunk.size();
  }
  if (hash.finish() != file.sha256)
    throw invalid("'{}' does not match its SHA-256; did it change while it was sent?", file.name);
  output.commit();
  fs::permissions(partial, fs::perms::owner_read);
  sync_to_disk(partial);  // Which also keeps the writing out of the measurement that follows.
  fs::rename(partial, files_ / file.sha256);
}

void CacheLease::lay_out(const std::vector<JobFile>& files) {
  for (const JobFile& file : files) {
    const fs::path path = path_inside(job_, file.name);
    fs::create_directories(path.parent_path());
    fs::create_symlink(fs::absolute(files_ / file.sha256), path);
  }
}

}  // namespace opscope::remote
