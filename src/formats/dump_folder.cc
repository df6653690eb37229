#include "formats/dump_folder.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/json_field.h"
#include "opscope/tensor_files.h"
#include "runtime/errors.h"
#include "runtime/files.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormat = "opscope-dump";
constexpr int kVersion = 1;
constexpr const char* kManifest = "manifest.json";
constexpr const char* kSuccess = "_SUCCESS";
constexpr std::string_view kStagingPrefix = ".opscope-partial-";

/// Safe everywhere, and distinct even on a case-blind file system thanks to the serial number.
std::string file_name(std::size_t serial, const std::string& tensor) {
  constexpr std::size_t kLongestStem = 80;
  std::string stem;
  for (const char c : tensor.substr(tensor.size() - std::min(tensor.size(), kLongestStem))) {
    const bool plain = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (plain || (!stem.empty() && !stem.ends_with('_'))) stem += plain ? c : '_';
  }
  return strf("{:05}_{}.npy", serial, stem);
}

/// The tensor files of the dump in `folder`. Throws if it holds something else instead.
std::vector<std::string> files_of_earlier_dump(const fs::path& folder) {
  std::vector<std::string> present;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kStagingPrefix)) present.push_back(name);
  }
  std::sort(present.begin(), present.end());
  std::vector<std::string> files;
  if (present.empty()) return files;
  try {
    const Json json = parse_json(map_file(folder / kManifest).view);
    const JsonField manifest(json);
    if (manifest.text("format") != kFormat) throw manifest.expected("a manifest");
    for (const JsonField& tensor : manifest.elements("tensors")) {
      // Only names that are really in this folder, whatever else a manifest may say.
      if (const std::string file = tensor.text("file");
          std::binary_search(present.begin(), present.end(), file)) {
        files.push_back(file);
      }
    }
  } catch (const Error&) {
    throw invalid("{}: expected a new or empty folder, or an earlier dump, found {}", folder,
                  quoted_list(present, 3));
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

DumpWriter::DumpWriter(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error)
    throw file_error("create the folder", folder_, folder_.empty() ? ENOENT : error.value());
  earlier_files_ = files_of_earlier_dump(folder_);
  std::string pattern = (folder_ / strf("{}XXXXXX", kStagingPrefix)).string();
  if (mkdtemp(pattern.data()) == nullptr) throw file_error("write in", folder_, errno);
  staging_ = pattern;
}

DumpWriter::~DumpWriter() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void DumpWriter::add(DumpEntry entry, const Tensor& tensor) {
  std::string file = file_name(records_.size(), entry.name);
  if (fs::exists(folder_ / file) &&
      !std::binary_search(earlier_files_.begin(), earlier_files_.end(), file)) {
    throw invalid("{}: '{}' is in the way, and is not part of the earlier dump", folder_, file);
  }
  save_tensor(staging_ / file, tensor);
  records_.push_back({std::move(entry), std::move(file), tensor.type()});
}

std::string DumpWriter::manifest() {
  std::stable_sort(records_.begin(), records_.end(),
                   [](const Record& a, const Record& b) { return a.position < b.position; });
  OrderedJson tensors = OrderedJson::array();
  for (const Record& record : records_) {
    OrderedJson entry{{"name", record.name},        {"node", record.node},
                      {"file", record.file},        {"dtype", to_string(record.type.dtype)},
                      {"shape", record.type.shape}, {"recomputed", record.recomputed}};
    if (!record.trips.empty()) entry["trip"] = record.trips.back();
    if (record.trips.size() > 1) entry["trips"] = record.trips;
    tensors.push_back(std::move(entry));
  }
  return format_json({{"format", kFormat}, {"version", kVersion}, {"tensors", std::move(tensors)}});
}

void DumpWriter::finish() {
  write_file(staging_ / kManifest, manifest());
  fs::remove(folder_ / kSuccess);
  for (const std::string& file : earlier_files_) fs::remove(folder_ / file);
  for (const Record& record : records_) fs::rename(staging_ / record.file, folder_ / record.file);
  fs::rename(staging_ / kManifest, folder_ / kManifest);
  write_file(folder_ / kSuccess, "");
}

}  // namespace opscope
