#include "remote/parcel.h"

#include <atomic>

#include "executor/tvm_loading.h"
#include "formats/dumps/checkpoint_series.h"
#include "formats/model_files.h"
#include "formats/model_folder.h"
#include "formats/tensor_formats.h"
#include "runtime/errors.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;

/// Unique in the process, so that parcels can be merged.
std::string new_name() {
  static std::atomic<std::int64_t> serial = 0;
  return strf("@{}@", serial++);
}

std::shared_ptr<Blob> blob_of(Bytes content) {
  return std::make_shared<Blob>(Blob{[content = std::move(content)] { return content; }});
}

}  // namespace

std::string Parcel::open_folder(const fs::path& local) {
  return folders_.emplace(new_name(), local).first->first;
}

std::string Parcel::add_file(const fs::path& path) {
  if (path.empty()) return "";
  std::string name = fs::path(open_folder(path.parent_path())) / path.filename();
  files_[name] = blob_of(map_file(path));
  return name;
}

std::string Parcel::add_model(const fs::path& given) {
  const fs::path path = model_file_at(given);
  const std::vector<std::string> weights = weight_files(path);
  std::string name = add_file(path);
  if (const fs::path config = config_beside(path); !config.empty())
    files_[path_inside(fs::path(name).parent_path(), config.filename().string())] =
        blob_of(map_file(config));
  for (const std::string& file : weights) {
    files_[path_inside(fs::path(name).parent_path(), file)] =
        blob_of(map_file(path_inside(path.parent_path(), file)));
  }
  return name;
}

std::string Parcel::add_dump(const fs::path& folder) {
  const std::shared_ptr<const FolderReader> reader = open_newest(folder);
  const std::string name = open_folder(folder);
  std::vector<std::string> listed{"manifest.json", "_SUCCESS"};
  for (const FolderEntry& entry : reader->manifest().tensors) {
    if (!entry.file.empty()) listed.push_back(entry.file);
  }
  for (const std::string& file : listed) {  // Too many to keep mapped.
    files_[path_inside(name, file)] = std::make_shared<Blob>(
        Blob{[reader, file] { return map_file(path_inside(reader->folder(), file)); }});
  }
  return name;
}

std::string Parcel::add_tree(const fs::path& path) {
  if (!fs::is_directory(path)) return add_file(path);
  const std::string name = open_folder(path);
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(path, fs::directory_options::follow_directory_symlink)) {
    if (!entry.is_regular_file()) continue;
    files_[path_inside(name, entry.path().lexically_relative(path).string())] =
        std::make_shared<Blob>(Blob{[file = entry.path()] { return map_file(file); }});
  }
  return name;
}

std::string Parcel::add_text(std::string_view text) {
  return files_.emplace(new_name(), blob_of(Bytes::copy_of(text))).first->first;
}

TensorFile Parcel::add_tensor(const std::string& name, const Tensor& tensor) {
  if (!tensor.defined()) throw invalid("'{}': expected a tensor, found an undefined one", name);
  TensorFile file{name, tensor.type(), new_name()};
  files_[file.file] = blob_of({bytes_of(tensor), tensor.owner()});
  return file;
}

std::vector<TensorFile> Parcel::add_tensors(const TensorMap& tensors) {
  std::vector<TensorFile> files;
  for (const auto& [name, tensor] : tensors) files.push_back(add_tensor(name, tensor));
  return files;
}

void Parcel::add(const Parcel& other) {
  files_.insert(other.files_.begin(), other.files_.end());
  folders_.insert(other.folders_.begin(), other.folders_.end());
}

std::string Parcel::localized(std::string text) const {
  for (const auto& [name, local] : folders_) {
    for (const auto& [from, to] :
         {std::pair{name + "/", (local / "").string()}, std::pair{name, local.string()}}) {
      for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    }
  }
  return text;
}

}  // namespace opscope::remote
