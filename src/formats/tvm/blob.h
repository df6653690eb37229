// What a compiled library carries besides its own code, in the symbol __tvm_dev_mblob.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/tvm/binary.h"

namespace opscope {

struct TvmKernel {
  std::string name;
  std::string_view code;  ///< PTX, a cubin or a fatbin, shared with the module's others.
  std::vector<TvmType> parameters;
  std::vector<std::string> launch_tags;
};

struct TvmBlob {
  std::string_view graph;  ///< Empty unless the library was exported with its graph and weights.
  TensorMap weights;
  std::map<std::string, TvmKernel> kernels;
};

/// `content` may go on past the blob's end. The result points into it.
TvmBlob read_tvm_blob(const Bytes& content);

}  // namespace opscope
