// Vectors for a node that has no integer-only form here.
#include <set>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"
#include "vectors/node_view.h"

namespace opscope {
namespace {

class Wrapper {
 public:
  Wrapper(const NodeView& view, int bits, Golden& golden)
      : view_(view), bits_(bits), golden_(golden), graph_(golden.graph) {}

  void run() {
    const ResolvedNode& node = view_.node();
    graph_.file.opsets[node.source->domain] = node.opset;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.inputs[i] != kNone)
        add_input(i, node.inputs.size() > 1 ? std::to_string(i + 1) : "");
    }
    Node copy = *node.source;
    copy.device.clear();
    graph_.add(copy);
    std::vector<std::string> suffixes;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (view_.name_of(node.outputs[i]).empty()) continue;
      suffixes.push_back(node.outputs.size() > 1 ? std::to_string(i + 1) : "");
      add_output(i, suffixes.back());
    }
    golden_.outputs = graph_.run();
    int64_t total = 0;
    for (std::size_t i = 0; i < suffixes.size(); ++i) {
      const Tensor& y = golden_.outputs[graph_.file.graph.outputs[i]];
      add_array(strf("output{}_ref", suffixes[i]), "OUTPUT" + suffixes[i], y);
      total += y.size();
    }
    golden_.define("DST_SIZE", total);
    golden_.op = node.op->name;
    if (rounded_any_) {
      golden_.warnings.push_back(
          strf("this {} has no integer-only form, so its output is the float result on the rounded "
               "inputs, rounded; allow a level of error",
               golden_.op));
    }
  }

 private:
  bool rounds(const Tensor& value) const {
    return bits_ > 0 && is_float(value.dtype()) && !view_.is_quantized_op();
  }

  /// The model's own if they suit, else calibrated.
  Levels levels_for(const SeenTensor& coding, const Tensor& values) const {
    const std::optional<Levels> own = coding.activation_levels(bits_);
    return own ? *own : activation_levels(values.cast(DType::kFloat64), bits_);
  }

  void add_array(const std::string& name, const std::string& macro, const Tensor& values) {
    golden_.arrays.push_back({name, values});
    golden_.define(macro + "_SIZE", values.size());
    golden_.define(macro + "_RANK", values.shape().size());
    for (int axis = 0; const int64_t size : values.shape())
      golden_.define(strf("{}_DIM{}", macro, axis++), size);
  }

  // These are com.microsoft's, which take 16 bits whatever the node's opset is.
  void convert(const char* op, const std::string& from, const std::string& to,
               const Levels& levels) {
    const Tensor zero =
        Tensor::from<int64_t>({}, {levels.zero}).cast(bits_ == 8 ? DType::kInt8 : DType::kInt16);
    graph_.add({.op = op,
                .domain = kMicrosoftDomain,
                .inputs = {from, graph_.constant(to + "/scale", Tensor::from({}, {levels.scale()})),
                           graph_.constant(to + "/zero_point", zero)},
                .outputs = {to}});
    rounded_any_ = true;
  }

  void cast(const std::string& from, const std::string& to, DType dtype) {
    graph_.add(
        {.op = "Cast", .inputs = {from}, .outputs = {to}, .attrs = {{"to", onnx_code(dtype)}}});
  }

  void add_input(int position, const std::string& suffix) {
    const ValueId id = view_.node().inputs[position];
    const std::string& name = view_.name_of(id);
    Tensor value = view_.tensor(id);
    const bool is_new = added_.insert(id).second;
    if (view_.is_constant(id)) {
      graph_.constant(name, value);
    } else if (rounds(value)) {
      const DType dtype = value.dtype();
      const SeenTensor seen = view_.seen(position);
      const Levels levels = levels_for(seen, seen.values);
      value = to_levels(seen.values, levels, bits_);
      golden_.define(strf("INPUT{}_SCALE", suffix), c_real(levels.scale()));
      golden_.define(strf("INPUT{}_OFFSET", suffix), -levels.zero);
      if (is_new) {
        const std::string floats = dtype == DType::kFloat32 ? name : name + "/float32";
        convert("DequantizeLinear", graph_.input(name + "/levels", value), floats, levels);
        if (floats != name) cast(floats, name, dtype);
      }
    } else if (is_new) {
      graph_.input(name, value);
    }
    add_array("input" + suffix, "INPUT" + suffix, value);
  }

  void add_output(int index, const std::string& suffix) {
    const ValueId id = view_.node().outputs[index];
    std::string name = view_.name_of(id);
    if (const Tensor value = view_.tensor(id); rounds(value)) {
      const Levels levels = levels_for(view_.output_coding(index), value);
      golden_.define(strf("OUTPUT{}_SCALE", suffix), c_real(levels.scale()));
      golden_.define(strf("OUTPUT{}_OFFSET", suffix), levels.zero);
      const std::string floats = value.dtype() == DType::kFloat32 ? name : name + "/float32";
      if (floats != name) cast(name, floats, DType::kFloat32);
      convert("QuantizeLinear", floats, name += "/levels", levels);
    }
    graph_.file.graph.outputs.push_back(name);
  }

  const NodeView& view_;
  int bits_;
  Golden& golden_;
  SmallGraph& graph_;
  std::set<ValueId> added_;
  bool rounded_any_ = false;
};

}  // namespace

void quantize_around(const NodeView& view, int bits, Golden& golden) {
  const ResolvedNode& node = view.node();
  if (node.op->compiled)
    throw unsupported(
        "a compiled function cannot be run apart from its library; dump saves its inputs and "
        "outputs");
  if (node.has_side_effects || node.op->name == "checkpoint_load")
    throw unsupported("expected a node that computes something, found one that uses files");
  Wrapper(view, bits, golden).run();
}

}  // namespace opscope
