// A graph as its file states it: everything by name, nothing checked.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "opscope/model.h"

namespace opscope {

inline constexpr int kDefaultOpset = 17;
inline constexpr int kOldestOpset = 1;
inline constexpr int kNewestOpset = 29;
inline constexpr int kPartsOpset = 23;  ///< Of the nodes inside a composite op.

/// JSON text, or empty.
using Metadata = std::string;

struct Op;
struct TvmGraph;

struct Node {
  std::string name{};
  std::string op{};
  std::string domain{};  ///< Empty for ONNX's own ops.
  std::string device{};
  std::vector<std::string> inputs{};  ///< "" for an omitted optional one.
  std::vector<std::string> outputs{};
  Attributes attrs{};
  Metadata metadata{};
  std::shared_ptr<const Op> definition{};  ///< Of an op that the file brings with it.
  int position = -1;         ///< Its index, where the file's nodes are not just the graph's.
  std::string unreadable{};  ///< Why an attribute had to be left out, if one had.
};

/// What a value is, if not a plain tensor. sequences.h says how such values are held.
struct ValueKind {
  bool sequence = false;
  bool optional = false;

  bool operator==(const ValueKind&) const = default;
};

/// For a sequence, the dtype and the shape are those of its tensors.
struct Declaration : TensorInfo {
  Metadata metadata;
  ValueKind kind{};
  std::string foreign_type{};  ///< In place of the dtype, one that opscope lacks, such as "string".
};

struct Graph {
  std::string name;
  std::vector<Declaration> inputs;
  TensorMap constants;  ///< Possibly misaligned, in a mapped file.
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
  std::vector<Declaration> value_info;  ///< Declared types of outputs and intermediate tensors.
  Metadata metadata;
  std::vector<Declaration> foreign_weights{};  ///< Of types that opscope lacks, and so not read.
};

using Opsets = std::map<std::string, int>;  ///< By domain; "" is ONNX's own.

struct Function {
  std::string name;
  std::string domain;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attr_names;  ///< Those without a default.
  Attributes defaults;
  std::vector<Node> nodes;
  Opsets opsets;
  Metadata metadata;
};

/// State that the file itself declares: after each run, the output becomes the input.
struct StoredState {
  std::string input;
  std::string output;
  Tensor start;
};

struct GraphFile {
  Graph graph;
  std::vector<Function> functions;
  Opsets opsets;
  std::shared_ptr<const TvmGraph> tvm{};          ///< If TVM compiled it.
  bool has_external_weights = false;              ///< As an ONNX file may.
  std::vector<StoredState> state{};               ///< Its inputs and outputs come after the others.
  std::map<std::string, int64_t> default_dims{};  ///< For generated inputs, by symbol.
};

/// The names that a graph's nodes and outputs read, in its subgraphs too, and that it does not
/// define, in order of first use.
std::vector<std::string> free_names(const Graph& graph);

/// A unique name for each node: its own if no other has it, else "NAME#INDEX" or "OP#INDEX".
std::vector<std::string> unique_node_names(const std::vector<Node>& nodes);

}  // namespace opscope
