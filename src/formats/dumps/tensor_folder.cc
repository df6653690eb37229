// A writer works in a hidden folder inside the real one, and holds a lock on it while it lives.
// Under the real folder's lock it then:
//
//   1. leaves in the hidden folder a journal of the files that are ours, old and new;
//   2. if there is an old manifest, renames over it one that points into the hidden folder;
//   3. removes the old files, and links the new ones into their place;
//   4. renames the final manifest into place, and writes _SUCCESS.
//
// So a manifest always names whole files, and the next writer can clear up after a killed one.
#include "formats/dumps/tensor_folder.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "opscope/tensor_files.h"
#include "runtime/errors.h"
#include "runtime/file_guard.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = "manifest.json";
constexpr const char* kJournal = ".journal.json";
constexpr const char* kSuccess = "_SUCCESS";
constexpr std::string_view kStagingPrefix = ".opscope-partial-";

/// Safe everywhere, and distinct even on a case-blind file system thanks to the serial number.
std::string file_name(std::size_t serial, const std::string& tensor) {
  constexpr std::size_t kLongestStem = 80;
  return strf("{:05}_{}.npy", serial,
              underscored(tensor.substr(tensor.size() - std::min(tensor.size(), kLongestStem))));
}

std::string checksum_of(const Bytes& content) {
  return strf("{:016x}", XXH3_64bits(content.view.data(), content.view.size()));
}

bool is_present(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

template <class Manifest, class Visit>
void for_each_file(Manifest& manifest, const Visit& visit) {
  for (auto* list : {&manifest.tensors, &manifest.files}) {
    for (auto& entry : *list) {
      if (!entry.file.empty()) visit(entry);
    }
  }
}

std::optional<Manifest> try_manifest(const fs::path& path, const std::string& kind) {
  try {
    Manifest manifest = Manifest::parse(map_own_file(path).view);
    if (manifest.kind == kind) return manifest;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
  }
  return std::nullopt;
}

/// What a folder holds. The caller has its lock.
struct Survey {
  Survey(const fs::path& folder, const std::string& kind)
      : manifest(try_manifest(folder / kManifest, kind)) {
    if (manifest) note(*manifest);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.path().filename().string();
      if (!name.starts_with(kStagingPrefix)) {
        names.insert(name);
      } else if (FolderLock::is_free(entry.path())) {
        abandoned.push_back(entry.path());
        if (const auto journal = try_manifest(entry.path() / kJournal, kind)) note(*journal);
      }
    }
  }

  void note(const Manifest& source) {
    for_each_file(source, [&](const FolderEntry& entry) {
      listed.emplace(fs::path(entry.file).filename().string(), entry.checksum);
    });
  }

  bool is_unchanged(const fs::path& path, const std::string& checksum) const {
    return names.contains(path.filename()) && fs::is_regular_file(fs::symlink_status(path)) &&
           checksum_of(map_own_file(path)) == checksum;
  }

  /// The files that are listed, and unchanged since.
  std::vector<FolderEntry> owned(const fs::path& folder) const {
    std::vector<FolderEntry> files;
    for (const auto& [name, checksum] : listed) {
      if (is_unchanged(folder / name, checksum))
        files.push_back({.file = name, .checksum = checksum});
    }
    return files;
  }

  void expect_writable(const fs::path& folder, const std::string& kind, bool beside_others) const {
    if (kind != kCheckpoint) {  // A graph may well load its state, and save the next in its place.
      expect_not_input(folder / kManifest);
      for (const auto& [name, checksum] : listed) {
        if (is_input(folder / name) && is_unchanged(folder / name, checksum))
          expect_not_input(folder / name);
      }
    }
    if (manifest) return;
    std::vector<std::string> foreign;
    for (const std::string& name : names) {
      const auto next = listed.lower_bound({name, ""});
      const bool ours = next != listed.end() && next->first == name;
      if (name == kManifest || name == kSuccess || (!ours && !beside_others))
        foreign.push_back(name);
    }
    if (foreign.empty()) return;
    throw invalid("{}: expected a new or empty folder, or an earlier {}, found {}", folder, kind,
                  quoted_list(foreign, 3));
  }

  std::optional<Manifest> manifest;
  std::set<std::string> names;
  std::set<std::pair<std::string, std::string>> listed;  // Names and checksums.
  std::vector<fs::path> abandoned;
};

/// Whole and on the disk before it takes the place of `path`.
void publish(const fs::path& staging, const fs::path& path, const std::string& content) {
  write_file(staging / ".next", content);
  sync_to_disk(staging / ".next");
  fs::rename(staging / ".next", path);
  sync_to_disk(path.parent_path());
}

}  // namespace

FolderWriter::FolderWriter(fs::path folder, std::string kind, bool beside_others)
    : folder_(std::move(folder)), manifest_{std::move(kind)} {
  std::error_code error;
  created_ = fs::create_directories(folder_, error);
  if (error)
    throw file_error("create the folder", folder_, folder_.empty() ? ENOENT : error.value());
  const FolderLock lock(folder_, FolderLock::kExclusive);
  Survey(folder_, manifest_.kind).expect_writable(folder_, manifest_.kind, beside_others);
  std::string pattern = (folder_ / strf("{}XXXXXX", kStagingPrefix)).string();
  if (mkdtemp(pattern.data()) == nullptr) throw file_error("write in", folder_, errno);
  staging_ = pattern;
  staging_lock_.emplace(staging_, FolderLock::kExclusive);
}

FolderWriter::~FolderWriter() {
  std::error_code ignored;
  if (staging_.empty()) return;
  fs::remove_all(staging_, ignored);
  if (created_) rmdir(folder_.c_str());
}

void FolderWriter::add(FolderEntry entry, const Tensor& tensor) {
  entry.type = tensor.type();
  if (!entry.stats) {
    entry.file = file_name(manifest_.tensors.size(), entry.name);
    save_tensor(staging_ / entry.file, tensor);
    entry.checksum = checksum_of(map_own_file(staging_ / entry.file));
  }
  manifest_.tensors.push_back(std::move(entry));
}

void FolderWriter::add_files(const std::function<void(const fs::path&)>& write) {
  write(staging_);
  std::set<fs::path> made(fs::directory_iterator(staging_), {});
  for_each_file(manifest_, [&](const FolderEntry& entry) { made.erase(staging_ / entry.file); });
  for (const fs::path& path : made) {
    manifest_.files.push_back(
        {.file = path.filename().string(), .checksum = checksum_of(map_own_file(path))});
  }
}

// A tensor gives way to someone else's file of the same name.
void FolderWriter::choose_names(const std::vector<std::string>& owned) {
  const auto taken = [&](const std::string& name) {
    return is_present(folder_ / name) && !std::binary_search(owned.begin(), owned.end(), name);
  };
  for (const FolderEntry& entry : manifest_.files) {
    if (taken(entry.file))
      throw invalid("{}: '{}' is in the way, and is not as opscope wrote it", folder_, entry.file);
  }
  for (FolderEntry& entry : manifest_.tensors) {
    if (entry.file.empty() || !taken(entry.file)) continue;
    const fs::path staged = staging_ / entry.file;
    while (taken(entry.file)) entry.file = fs::path(entry.file).stem().string() + ".new.npy";
    fs::rename(staged, staging_ / entry.file);
  }
}

void FolderWriter::finish() {
  constexpr std::size_t kMostSyncedSingly = 64;
  std::stable_sort(
      manifest_.tensors.begin(), manifest_.tensors.end(),
      [](const FolderEntry& a, const FolderEntry& b) { return a.position < b.position; });
  if (manifest_.tensors.size() > kMostSyncedSingly) {
    sync_to_disk(staging_, true);
  } else {
    for_each_file(manifest_,
                  [&](const FolderEntry& entry) { sync_to_disk(staging_ / entry.file); });
  }

  const FolderLock lock(folder_, FolderLock::kExclusive);
  const Survey found(folder_, manifest_.kind);
  found.expect_writable(folder_, manifest_.kind, true);
  Manifest journal{manifest_.kind, {}, found.owned(folder_)};
  std::vector<std::string> owned(journal.files.size());
  for (std::size_t i = 0; i < owned.size(); ++i) owned[i] = journal.files[i].file;
  choose_names(owned);
  for_each_file(manifest_, [&](const FolderEntry& entry) { journal.files.push_back(entry); });
  publish(staging_, staging_ / kJournal, journal.to_json());

  // From here on, a failure leaves the hidden folder for the next writer, as a kill would.
  const fs::path staging = std::exchange(staging_, {});
  if (found.manifest) {
    Manifest interim = manifest_;
    for_each_file(interim, [&](FolderEntry& entry) {
      entry.file = (staging.filename() / entry.file).string();
    });
    publish(staging, folder_ / kManifest, interim.to_json());
  }
  for (const std::string& name : owned) fs::remove(folder_ / name);
  for_each_file(manifest_, [&](const FolderEntry& entry) {
    std::error_code no_links;
    fs::create_hard_link(staging / entry.file, folder_ / entry.file, no_links);
    if (!no_links) return;
    fs::copy_file(staging / entry.file, folder_ / entry.file);
    sync_to_disk(folder_ / entry.file);
  });
  sync_to_disk(folder_);
  publish(staging, folder_ / kManifest, manifest_.to_json());
  if (!found.names.contains(kSuccess)) publish(staging, folder_ / kSuccess, "");
  sync_to_disk(folder_ / "..");
  for (const fs::path& path : found.abandoned) fs::remove_all(path);
  fs::remove_all(staging);
}

FolderReader::FolderReader(fs::path folder)
    : folder_(std::move(folder)), lock_(folder_, FolderLock::kShared) {
  if (!is_complete(folder_))
    throw invalid("{}: expected a complete dump or checkpoint, found no {}", folder_, kSuccess);
  const Bytes content = map_file(folder_ / kManifest);
  manifest_ = within((folder_ / kManifest).string(), [&] { return Manifest::parse(content.view); });
  // They are opened one by one, during the work.
  for_each_file(manifest_, [&](const FolderEntry& entry) { note_input(folder_ / entry.file); });
}

Tensor FolderReader::read(const FolderEntry& entry) const {
  if (entry.file.empty())
    throw invalid("{}: expected the values of '{}', found only statistics", folder_, entry.name);
  const fs::path path = within(folder_.string(), [&] { return path_inside(folder_, entry.file); });
  const Bytes content = map_file(path);
  return within(path.string(), [&] {
    if (!entry.checksum.empty() && checksum_of(content) != entry.checksum) {
      throw invalid("it is damaged or was changed: expected the checksum {}, found {}",
                    entry.checksum, checksum_of(content));
    }
    const Tensor tensor = read_npy(content);
    const DType stored = numpy_dtype(entry.type.dtype);
    if (tensor.type() != TensorType{stored, entry.type.shape})
      throw invalid("expected {}, found {}", entry.type, tensor.type());
    return stored == entry.type.dtype ? tensor : tensor.cast(entry.type.dtype);
  });
}

bool is_complete(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / kSuccess, absent);
}

void remove_folder(const fs::path& folder, const std::string& kind) {
  const FolderLock lock(folder, FolderLock::kExclusive);
  const Survey found(folder, kind);
  if (found.manifest) {
    fs::remove(folder / kSuccess);
    sync_to_disk(folder);
  }
  for (const FolderEntry& entry : found.owned(folder)) fs::remove(folder / entry.file);
  if (found.manifest) fs::remove(folder / kManifest);
  for (const fs::path& path : found.abandoned) fs::remove_all(path);
  if (found.manifest || !found.abandoned.empty()) rmdir(folder.c_str());
}

}  // namespace opscope
