// Checking a node against its op's signature.
#include "graph/op_def.h"

#include <algorithm>

#include "graph/sequences.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void check_count(const std::vector<Parameter>& list, const std::vector<std::string>& given,
                 std::string_view noun) {
  const bool open_ended = !list.empty() && list.back().repeated;
  std::size_t required = list.size();
  while (required > 0 && list[required - 1].optional) --required;
  if (given.size() < required || (!open_ended && given.size() > list.size())) {
    std::string expected = count_of(list.size(), noun);
    if (required != list.size()) expected = strf("{} to {}", required, expected);
    if (open_ended) expected = strf("{} or more {}s", required, noun);
    throw invalid("expected {} ({}), found {}", expected, join(parameter_names(list), ", "),
                  given.size());
  }
}

void check_attribute(const AttributeReader& attrs, const Parameter& parameter) {
  const std::string& name = parameter.name;
  const std::string& kind = parameter.type;
  if (!attrs.has(name)) {
    if (parameter.optional) return;
    throw invalid("expected the attribute '{}' ({}), found none", name, kind);
  }
  if (kind == "int") attrs.integer(name);
  if (kind == "float") attrs.real(name);
  if (kind == "string") attrs.text(name);
  if (kind == "type") parse_type(attrs.text(name));
  if (kind == "ints") attrs.integers(name);
  if (kind == "floats") attrs.reals(name);
  if (kind == "strings") attrs.texts(name);
  if (kind == "tensor") attrs.tensor(name);
  if (kind == "graph") attrs.graph(name);
  if (kind == "dtype") attrs.dtype(name);
}

DTypeSet allowed_dtypes(const std::string& type, DTypeSet shared) {
  if (type == "T") return shared;
  if (type == "any" || type == "sequence" || type == "value") return kAnyType | kSmallTypes;
  if (type == "index") return kIndices;
  if (type == "byte") return kBytes;
  if (type == "float") return kFloats;
  if (type == "number") return kNumbers;
  return only(parse_dtype(type));
}

}  // namespace

const Parameter& parameter_at(const std::vector<Parameter>& list, std::size_t index) {
  return list[std::min(index, list.size() - 1)];
}

std::vector<std::string> parameter_names(const std::vector<Parameter>& list) {
  std::vector<std::string> names(list.size());
  std::ranges::transform(list, names.begin(), &Parameter::name);
  return names;
}

int64_t Op::flops_of(const OpContext& op, const Shapes& outputs) const {
  if (custom || compiled) return 0;
  if (flops) return flops(op, outputs);
  return std::max(op.has(0) ? element_count(op.shape(0)) : 0, element_count(outputs[0]));
}

bool Op::takes(std::string_view attribute) const {
  return std::ranges::count(attr_list, attribute, &Parameter::name) > 0;
}

void Op::check(const Node& node) const {
  if (!node.unreadable.empty()) throw unsupported("{}", node.unreadable);
  check_count(input_list, node.inputs, "input");
  check_count(output_list, node.outputs, "output");
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Parameter& parameter = parameter_at(input_list, i);
    if (node.inputs[i].empty() && (!parameter.optional || (parameter.repeated && !custom))) {
      throw invalid("expected a tensor as input {} ({}), found \"\"", i, parameter.name);
    }
  }
  if (attrs == "*") return;
  for (const auto& entry : node.attrs.entries()) {
    if (takes(entry.first)) continue;
    const std::vector<std::string> names = parameter_names(attr_list);
    throw invalid("unknown attribute '{}'; expected {}{}", entry.first,
                  names.empty() ? "none" : "one of " + quoted_list(names),
                  did_you_mean(entry.first, names));
  }
  for (const Parameter& parameter : attr_list) check_attribute(attrs_of(node), parameter);
}

DTypes Op::infer_dtypes(const Node& node, const TypeContext& context) const {
  DType shared = DType::kFloat32;
  const std::string* shared_from = nullptr;
  for (std::size_t i = 0; i < context.inputs.size(); ++i) {
    const std::optional<DType>& given = context.inputs[i];
    if (!given) continue;
    const std::string& type = parameter_at(input_list, i).type;
    if (type == "T" && shared_from && *given != shared) {
      throw invalid("input '{}' is {}; expected {}, like '{}'", node.inputs[i], *given, shared,
                    *shared_from);
    }
    if (const DTypeSet allowed = allowed_dtypes(type, types); !(allowed & only(*given))) {
      throw invalid("input '{}' is {}; expected {}", node.inputs[i], *given,
                    describe_dtypes(allowed));
    }
    if (type == "T" && !shared_from) {
      shared = *given;
      shared_from = &node.inputs[i];
    }
  }
  if (dtypes) {
    DTypes result = dtypes(context);
    if (std::ssize(result) < context.output_count) {
      throw invalid("expected {}, found {}", count_of(result.size(), "output"),
                    context.output_count);
    }
    return result;
  }
  DTypes result;
  for (int i = 0; i < context.output_count; ++i) {
    const std::string& type = parameter_at(output_list, i).type;
    result.push_back(type == "T" ? shared : parse_dtype(type));
  }
  return result;
}

}  // namespace opscope
