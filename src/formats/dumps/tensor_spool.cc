#include "formats/dumps/tensor_spool.h"

#include <fcntl.h>
#include <unistd.h>

#include "formats/tensor_formats.h"
#include "opscope/tensor_files.h"
#include "runtime/errors.h"

namespace opscope {

TensorSpool::TensorSpool(std::filesystem::path path) : path_(std::move(path)) {
  std::string pattern = (path_.parent_path() / ".opscope-XXXXXX").string();
  descriptor_ = mkostemp(pattern.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw file_error("write", path_, errno);
  unlink(pattern.c_str());
}

TensorSpool::~TensorSpool() { close(descriptor_); }

void TensorSpool::add(std::string name, const Tensor& tensor) {
  while (!places_.try_emplace(name, tensor.type(), bytes_).second) name += "'";
  write_all(descriptor_, bytes_of(tensor), path_);
  bytes_ += tensor.byte_size();
}

void TensorSpool::finish() {
  const Bytes content = map_descriptor(descriptor_, path_);
  TensorMap tensors;
  for (const auto& [name, place] : places_) {
    tensors[name] = Tensor::borrow(place.first.dtype, place.first.shape,
                                   content.view.data() + place.second, content.owner);
  }
  save_tensors(path_, tensors);
}

}  // namespace opscope
