// What a well-formed file may hold that opscope cannot run.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/op_def.h"
#include "opscope/error.h"

namespace opscope {

/// The file's graph with its functions inlined, and the ops of old opsets brought up to date.
GraphPtr expanded_graph(const std::shared_ptr<const GraphFile>& file);

/// The opset of each domain that the file or its functions use.
Opsets opsets_of(const GraphFile& file);

/// Null if there is none.
const Op* op_of(const Node& node, const Opsets& opsets);

struct UnsupportedNode {
  std::string name;   ///< Inside a subgraph, "NODE/ATTRIBUTE/NAME".
  std::string outer;  ///< Its own name, or that of the outermost node around it.
  std::string op;
  std::string domain;
  std::string reason;
  bool looks_misspelt = false;  ///< Its op or an attribute is nearly one that exists.
};

/// Each node, in subgraphs too, whose op, attributes or types opscope lacks.
std::vector<UnsupportedNode> unsupported_nodes(const Graph& graph, const Opsets& opsets);

/// Throws for missing ops, all at once, or else for an input of a type that opscope lacks.
void check_supported(const Graph& graph);

/// For a tensor whose type opscope lacks.
Error foreign_type_error(const Declaration& tensor);

}  // namespace opscope
