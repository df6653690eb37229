#pragma once

#include "remote/job.h"
#include "remote/transport.h"

namespace opscope::remote {

/// The files that go with a job. Each addition gets a folder of its own there.
class Parcel {
 public:
  const Blobs& files() const { return files_; }

  /// Each returns its name in the job's folder; "" for an empty path.
  std::string add_file(const std::filesystem::path& path);
  std::string add_model(const std::filesystem::path& path);  ///< With the weights that it names.
  std::string add_dump(const std::filesystem::path& folder);
  std::string add_tree(const std::filesystem::path& path);  ///< A file, or a folder and all in it.
  std::string add_text(std::string_view text);

  /// The tensor is not copied, and must not change.
  TensorFile add_tensor(const std::string& name, const Tensor& tensor);
  std::vector<TensorFile> add_tensors(const TensorMap& tensors);

  void add(const Parcel& other);
  void remove(const TensorFile& tensor) { files_.erase(tensor.file); }

  /// With this machine's paths in place of the job's.
  std::string localized(std::string text) const;

 private:
  std::string open_folder(const std::filesystem::path& local);

  Blobs files_;
  std::map<std::string, std::filesystem::path> folders_;
};

}  // namespace opscope::remote
