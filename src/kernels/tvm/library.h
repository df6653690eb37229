#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/tvm/blob.h"
#include "kernels/kernel.h"
#include "kernels/tvm/abi.h"

namespace opscope {

/// A library that TVM compiled. Loading it runs its code. It is never unloaded, because it keeps
/// handles of ours in its own variables; the same content is loaded only once.
class TvmLibrary {
 public:
  /// `content` is a shared object, or a tar of objects to link. `path` is its file, if it has one.
  static std::shared_ptr<const TvmLibrary> load(const Bytes& content,
                                                const std::filesystem::path& path);

  /// Null if there is none.
  tvm_abi::Function function(const std::string& name) const;

  const TvmBlob& blob() const { return blob_; }

  /// A weight that is linked in, by its storage id; else null.
  const void* linked_weight(int64_t storage_id) const;

  explicit TvmLibrary(const std::string& path);

 private:
  void* symbol(const std::string& name) const;

  void* handle_ = nullptr;
  std::map<std::string, void*> registered_;  // By a system-lib build, as it was loaded.
  TvmBlob blob_;
};

bool is_shared_object(std::string_view content);
bool is_tar(std::string_view content);  ///< Plain or in gzip.

/// The files of an archive, by name.
std::map<std::string, Bytes> unpack(const Bytes& archive);

/// Links the members of a tar from export_library with the system's compiler.
Bytes link_objects(const std::map<std::string, Bytes>& members);

/// Throws, listing them, if any of a graph's compiled functions is not to be had.
void check_functions_exist(const Graph& graph);

/// For a node whose op is `compiled`.
Kernel prepare_compiled(const KernelRequest& request);

}  // namespace opscope
