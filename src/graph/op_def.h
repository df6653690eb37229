// What an op means, apart from any kernel.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/op_context.h"
#include "runtime/dtype.h"

namespace opscope {

class Composite;
struct CompiledFunction;
struct Part;
struct CustomOp;
using Shapes = std::vector<Shape>;
using DTypes = std::vector<DType>;

/// What is known about a node at load, before any shape is.
struct TypeContext {
  AttributeReader attrs;
  std::vector<std::optional<DType>> inputs;
  int output_count = 0;
  std::vector<DTypes> subgraph_outputs;  ///< For each graph attribute, in the order of `attrs`.

  bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  DType dtype(std::size_t input, DType if_omitted = DType::kFloat32) const {
    return input < inputs.size() ? inputs[input].value_or(if_omitted) : if_omitted;
  }
};

/// Output `index` of a view op, as a layout of one input's storage.
struct View {
  Strides strides;
  int64_t offset = 0;
};

struct OpDef {
  std::string name{};
  std::string domain{};

  /// "A:T B?:T shape!:int64 more*:any -> Y:T". After a name, ? marks it optional, * repeated, and !
  /// an input whose values decide output shapes. A type is T (one dtype out of `types`), any,
  /// index (int32 or int64), byte (int8 or uint8), float, number, or a dtype. All those are
  /// tensors; "sequence" is a sequence of any dtype, and "value" is anything, an optional too.
  std::string signature{};
  DTypeSet types = kAnyType;

  /// "to:dtype perm?:ints group:int=1": one that is required, one that is optional, and one with a
  /// default, which is stated nowhere else. The kinds are int, float, string, ints, floats,
  /// strings, tensor, graph, dtype and type. "*" accepts anything.
  std::string attrs{};

  /// Checks the inputs and gives the output shapes. Unset for an op whose output shapes are known
  /// only once it has run.
  std::function<Shapes(const OpContext&)> shapes{};

  /// Gives the output dtypes, for outputs that the signature calls "any".
  std::function<DTypes(const TypeContext&)> dtypes{};

  /// For an op that only rearranges elements. Empty if the input's strides do not allow it, which
  /// must never be so for a row-major input.
  std::optional<View> (*view)(const OpContext&, const Shapes& outputs, int index) = nullptr;
  bool (*is_view)(const OpContext&) = nullptr;  ///< If `view` applies only sometimes.
  bool views_each_input = false;                ///< Output i views input i, rather than input 0.

  /// For an op whose one output follows from its attributes and its input's shape alone.
  Tensor (*value)(const OpContext&) = nullptr;

  /// Unset: one for each element of the largest input or output.
  std::function<int64_t(const OpContext&, const Shapes& outputs)> flops{};

  /// For a composite op; see composite.h.
  std::function<std::vector<Part>(Composite&)> expand{};

  /// The dtypes of a subgraph's own inputs.
  DTypes (*subgraph_inputs)(const TypeContext&) = nullptr;

  bool elementwise =
      false;  ///< Each output element follows from the broadcast inputs at its place.
  bool has_side_effects = false;
  std::shared_ptr<const CustomOp> custom{};
  std::shared_ptr<const CompiledFunction> compiled{};  ///< Such an op has no other kernel.
};

/// One entry of a signature or of an attribute list.
struct Parameter {
  std::string name;
  std::string type;
  bool optional = false;
  bool repeated = false;
  bool decides_shape = false;
  std::string default_text{};
};

/// The last one of a list stands for all that follow it.
const Parameter& parameter_at(const std::vector<Parameter>& list, std::size_t index);
std::vector<std::string> parameter_names(const std::vector<Parameter>& list);

/// A definition with its signature parsed. A registered one lives as long as the process.
struct Op : OpDef {
  std::vector<Parameter> input_list;
  std::vector<Parameter> output_list;
  std::vector<Parameter> attr_list;
  Attributes defaults;

  bool takes(std::string_view attribute) const;
  AttributeReader attrs_of(const Node& node) const {
    return AttributeReader(node.attrs, &defaults);
  }

  /// What kernels know it by.
  std::string qualified_name() const { return domain.empty() ? name : domain + "." + name; }

  bool acts_as_view(const OpContext& op) const { return view && (!is_view || is_view(op)); }
  bool decides_shape(std::size_t input) const {
    return input < input_list.size() && input_list[input].decides_shape;
  }

  int64_t flops_of(const OpContext& op, const Shapes& outputs) const;

  /// Checks a node's attributes, and its numbers of inputs and outputs.
  void check(const Node& node) const;

  /// Checks the input dtypes and gives those of the outputs.
  DTypes infer_dtypes(const Node& node, const TypeContext& context) const;
};

Op make_op(OpDef definition);
void add_op(OpDef definition);

/// Null if there is none. A name in another letter case is accepted.
const Op* find_op(const std::string& domain, const std::string& name);

std::vector<const Op*> all_ops();

}  // namespace opscope
