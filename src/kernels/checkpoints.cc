#include "kernels/checkpoints.h"

#include <algorithm>

#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {

namespace fs = std::filesystem;

Checkpoints::~Checkpoints() {
  if (!writer_.joinable()) return;
  std::unique_lock lock(mutex_);
  closing_ = true;
  lock.unlock();
  changed_.notify_all();
  writer_.join();
  if (failure_) log_message(LogLevel::kWarn, failure_->what());
}

fs::path Checkpoints::series_of(const ResolvedNode& node) const {
  const std::string dir = node.attrs().text("dir");
  if (root_.empty()) {
    throw invalid(
        "a graph may use the folder '{}' only under a root that is granted; expected "
        "--checkpoint-root DIR (checkpoint_root), found none",
        dir);
  }
  // With symbolic links resolved, so that none leads out.
  const fs::path root = fs::weakly_canonical(fs::absolute(root_));
  fs::path series = fs::weakly_canonical((root / dir).lexically_normal());
  const fs::path inside = series.lexically_relative(root);
  if (inside.empty() || *inside.begin() == "..")
    throw invalid("expected a folder under the root '{}', found '{}'", root_, dir);
  return series;
}

// Making a folder is atomic, so no two writers get the same number.
fs::path Checkpoints::claim_folder(const ResolvedNode& node) {
  const AttributeReader attrs = node.attrs();
  const fs::path series = series_of(node);
  fs::create_directories(series);
  const auto take = [&](int64_t serial) {
    if (serial == INT64_MAX) throw invalid("{}: no serial number is left", series);
    return series / std::to_string(serial);
  };
  if (attrs.has("start")) {
    int64_t& serial = next_serials_.try_emplace(series, attrs.integer("start")).first->second;
    fs::path folder = take(serial);
    if (!fs::create_directory(folder) && (!attrs.flag("overwrite") || fs::is_symlink(folder))) {
      throw invalid("'{}' exists; expected a new folder, or the attribute 'overwrite'", folder);
    }
    ++serial;
    return folder;
  }
  for (;;) {
    const std::map<int64_t, fs::path> folders = serial_folders(series);
    const int64_t last = folders.empty() ? -1 : folders.rbegin()->first;
    fs::path folder = take(last == INT64_MAX ? last : last + 1);
    if (fs::create_directory(folder)) return folder;
  }
}

void Checkpoints::wait_for_room(std::size_t most_waiting) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.size() <= most_waiting; });
  if (const std::optional<Error> failure = std::exchange(failure_, std::nullopt))
    throw Error(*failure);
}

void Checkpoints::save(const ResolvedNode& node, const Named& tensors) {
  constexpr std::size_t kMostWaiting = 3;
  wait_for_room(kMostWaiting);
  Job job{{}, node.name, tensors, node.attrs().integer("keep_last")};
  for (auto& entry : job.tensors) entry.second = entry.second.clone();
  job.folder = claim_folder(node);
  if (!writer_.joinable()) writer_ = std::thread([this] { work(); });
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(job));
  changed_.notify_all();
}

std::unique_ptr<FolderReader> Checkpoints::open(const ResolvedNode& node) {
  flush();
  return open_newest(series_of(node));
}

void Checkpoints::work() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const Job& job = queue_.front();
    lock.unlock();
    std::optional<Error> failure;
    try {
      FolderWriter writer(job.folder, kCheckpoint, true);
      for (const auto& [name, tensor] : job.tensors) writer.add({name, job.node}, tensor);
      writer.finish();
      if (job.keep_last > 0) prune(job.folder.parent_path(), job.keep_last);
    } catch (...) {
      failure = current_error().within(strf("checkpoint '{}'", job.folder));
      std::error_code not_empty;
      fs::remove(job.folder, not_empty);
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    queue_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace opscope
