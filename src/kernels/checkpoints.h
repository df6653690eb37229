#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "formats/dumps/checkpoint_series.h"
#include "graph/resolved.h"
#include "opscope/error.h"

namespace opscope {

/// What one executor's checkpoint ops may reach, and the thread that writes for them.
class Checkpoints {
 public:
  using Named = std::vector<std::pair<std::string, Tensor>>;

  /// With an empty root, they may reach nothing.
  explicit Checkpoints(std::filesystem::path root) : root_(std::move(root)) {}
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// Finishes the writing. A failure that nobody has been told of is logged.
  ~Checkpoints();

  /// Takes the next serial folder now, and copies the tensors to be written later. Waits if too
  /// many are waiting already, and throws if an earlier write has failed.
  void save(const ResolvedNode& node, const Named& tensors);

  std::unique_ptr<FolderReader> open(const ResolvedNode& node);

  /// Waits for the writing, and throws if any of it failed.
  void flush() { wait_for_room(0); }

 private:
  struct Job {
    std::filesystem::path folder;
    std::string node;
    Named tensors;
    int64_t keep_last = 0;
  };

  std::filesystem::path series_of(const ResolvedNode& node) const;
  std::filesystem::path claim_folder(const ResolvedNode& node);
  void wait_for_room(std::size_t most_waiting);
  void work();

  std::filesystem::path root_;
  std::map<std::filesystem::path, int64_t> next_serials_;  // Of the series that have a `start`.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> queue_;  // The first is being written.
  std::optional<Error> failure_;
  bool closing_ = false;
  std::thread writer_;
};

}  // namespace opscope
