#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/process.h"

namespace opscope::remote {

struct JobFile {
  std::string name;
  std::string sha256;
  std::uint64_t size = 0;
};

/// Throws unless the names stay inside a job's folder, and the files are within `most_bytes`.
void check_files(const std::vector<JobFile>& files, std::uint64_t most_bytes);

/// Sole use of a server's folder: its files by their SHA-256, and a new folder for one job. Servers
/// that share the folder take turns.
class CacheLease {
 public:
  /// Calls `waiting` now and then while another process has the folder.
  CacheLease(const std::filesystem::path& folder, const std::function<void()>& waiting);
  CacheLease(const CacheLease&) = delete;
  CacheLease& operator=(const CacheLease&) = delete;
  ~CacheLease();

  const std::filesystem::path& job_folder() const { return job_; }

  /// The positions of the files that the cache lacks. It drops others, the least recently used
  /// first, until all of these fit within `most_bytes`.
  std::vector<std::uint32_t> make_room(const std::vector<JobFile>& files, std::uint64_t most_bytes);

  /// Adds a file whose pieces `next` gives, unless they are not what was announced.
  void receive(const JobFile& file, const std::function<std::string_view()>& next);

  /// Links the files into the job's folder.
  void lay_out(const std::vector<JobFile>& files);

 private:
  Descriptor lock_;
  std::filesystem::path files_;
  std::filesystem::path job_;
};

}  // namespace opscope::remote
