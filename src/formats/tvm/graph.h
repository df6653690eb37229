// The graph JSON of TVM's graph executor, from NNVM to TVM 0.19.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/json/field.h"
#include "graph/op_def.h"

namespace opscope {

class TvmLibrary;

/// What a node of such a graph calls.
struct CompiledFunction {
  static constexpr int kCpu = 1;  // Device types.
  static constexpr int kCuda = 2;

  std::string name;
  bool flattens = false;  ///< Every argument is presented with one axis.
  int device = kCpu;
  std::vector<TensorType> outputs{};
  std::shared_ptr<const TvmLibrary> library{};  ///< Null if none was given.

  bool is_built_in() const { return name == "__nop" || name == "__copy"; }
};

/// The graph in TVM's own terms, in which placeholders are nodes too.
struct TvmGraph {
  struct Entry {
    std::string tensor;
    TensorType type;
    int64_t storage_id = -1;
  };

  struct Node {
    std::string name;  ///< As in the file, so not unique.
    std::vector<Entry> outputs;
    int index = -1;  ///< Among our graph's nodes; -1 for a placeholder.
  };

  std::string json;
  std::vector<Node> nodes;
  std::vector<int> arguments;  ///< The placeholders, inputs and weights alike.
};

bool is_tvm_graph(const JsonField& root);

/// `for_cuda` says where a graph runs that does not say so itself.
GraphFile read_tvm_graph(const JsonField& root, const std::shared_ptr<const TvmLibrary>& library,
                         bool for_cuda);

}  // namespace opscope
