#include <algorithm>
#include <map>
#include <mutex>

#include "graph/op_def.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> list;
  for (const std::string_view word : split(text, ' ')) {
    const std::size_t colon = word.find(':');
    if (colon == std::string_view::npos) continue;
    const std::string_view head = word.substr(0, colon);
    const auto marked = [&](char mark) { return head.find(mark) != std::string_view::npos; };
    const std::vector<std::string_view> tail = split(word.substr(colon + 1), '=');
    const bool has_default = tail.size() > 1;
    list.push_back({.name = std::string(head.substr(0, head.find_first_of("?*!"))),
                    .type = std::string(tail[0]),
                    .optional = marked('?') || has_default,
                    .repeated = marked('*'),
                    .decides_shape = marked('!'),
                    .default_text = std::string(has_default ? tail[1] : "")});
  }
  return list;
}

template <class T>
T default_number(std::string_view text) {
  if (const std::optional<T> number = number_in<T>(text)) return *number;
  throw internal_error("an attribute has the default '{}', which is no number", text);
}

Attribute default_of(const Parameter& attribute) {
  const std::string& text = attribute.default_text;
  if (attribute.type == "int") return default_number<int64_t>(text);
  if (attribute.type == "float") return default_number<float>(text);
  if (attribute.type != "ints") return text;
  Ints list;
  for (const std::string_view each : split(text, ','))
    list.push_back(default_number<int64_t>(each));
  return list;
}

/// Built-in ops that the first release lacked, and ONNX Runtime's, of which it had only some. A
/// program may have its own, which then comes first.
bool is_replaceable(const Op& op) {
  if (op.domain.starts_with(kMicrosoftDomain) || op.domain == kTfliteDomain) return !op.custom;
  const std::vector<std::string_view> names = split(
      "Affine Crop DequantizePacked DynamicSlice GroupedMatMul ImageScaler LogCumSumExp MaxRoiPool "
      "MemcpyFromHost MemcpyToHost Multinomial Pack ParametricSoftplus Scale ScaledTanh Unpack",
      ' ');
  return !op.custom && std::find(names.begin(), names.end(), op.qualified_name()) != names.end();
}

class Registry {
 public:
  Registry() {
    OpDefs definitions;
    define_elementwise_ops(definitions);
    define_view_ops(definitions);
    define_data_ops(definitions);
    define_linear_ops(definitions);
    define_window_ops(definitions);
    define_reduction_ops(definitions);
    define_control_flow_ops(definitions);
    define_checkpoint_ops(definitions);
    define_einsum_op(definitions);
    define_normalization_ops(definitions);
    define_attention_ops(definitions);
    define_quantized_ops(definitions);
    define_microsoft_ops(definitions);
    define_microsoft_quantized_ops(definitions);
    define_indexing_ops(definitions);
    define_sampling_ops(definitions);
    define_signal_ops(definitions);
    define_recurrent_ops(definitions);
    define_fixed_point_ops(definitions);
    define_random_ops(definitions);
    define_packed_ops(definitions);
    define_retired_ops(definitions);
    define_tflite_ops(definitions);
    for (OpDef& definition : definitions) add(std::move(definition));
  }

  void add(OpDef definition) {
    const Op op = make_op(std::move(definition));
    const std::lock_guard lock(mutex_);
    const std::pair key(op.domain, lower_case(op.name));
    if (const auto old = ops_.find(key); old != ops_.end() && is_replaceable(old->second))
      replaced_.insert(ops_.extract(old));
    if (!ops_.try_emplace(key, op).second) {
      throw invalid("op '{}' already exists in domain '{}'; expected a new name", op.name,
                    op.domain);
    }
  }

  const Op* find(const std::string& domain, const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = ops_.find({domain, lower_case(name)});
    return found == ops_.end() ? nullptr : &found->second;
  }

  std::vector<const Op*> all() {
    const std::lock_guard lock(mutex_);
    std::vector<const Op*> result;
    result.reserve(ops_.size());
    for (const auto& entry : ops_) result.push_back(&entry.second);
    return result;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Op> ops_;
  decltype(ops_) replaced_;  // Models that are already loaded still point to these.
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

OpDef& Adder::operator()(std::string name, std::string signature, std::string attrs,
                         std::function<Shapes(const OpContext&)> shapes) const {
  return ops.emplace_back(OpDef{std::move(name), domain, std::move(signature), types,
                                std::move(attrs), std::move(shapes)});
}

OpDef& Adder::operator()(std::string name, std::string signature, std::string attrs,
                         std::function<Parts(Composite&)> expand) const {
  return ops.emplace_back(composite(
      {std::move(name), domain, std::move(signature), types, std::move(attrs)}, std::move(expand)));
}

Op make_op(OpDef definition) {
  Op op;
  static_cast<OpDef&>(op) = std::move(definition);
  if (op.view && op.types == kAnyType) op.types |= kSmallTypes;
  const std::string_view signature = op.signature;
  const std::size_t arrow = signature.find("->");
  op.input_list = parse_parameters(signature.substr(0, arrow));
  op.output_list = parse_parameters(signature.substr(arrow));
  op.attr_list = parse_parameters(op.attrs);
  for (const Parameter& each : op.attr_list) {
    if (!each.default_text.empty()) op.defaults.set(each.name, default_of(each));
  }
  return op;
}

void add_op(OpDef definition) { registry().add(std::move(definition)); }

const Op* find_op(const std::string& domain, const std::string& name) {
  return registry().find(domain, name);
}

std::vector<const Op*> all_ops() { return registry().all(); }

}  // namespace opscope
