// Derives cases for every dtype that an op takes from the table's lines of one node.
#include <algorithm>

#include "graph/op_def.h"
#include "runtime/dtype.h"
#include "runtime/text.h"
#include "support/cases.h"
#include "support/sketch.h"

namespace opscope::testing {
namespace {

constexpr int64_t kMostElements = 4000;  // Larger cases are there for a float32 kernel's blocking.

/// "bf16" for bfloat16.
std::string sketch_name(DType dtype) {
  if (dtype == DType::kBool) return "bool";
  if (dtype == DType::kBFloat16) return "bf16";
  const std::string name = to_string(dtype);
  return name[0] + name.substr(name.find_first_of("1368"));
}

/// An operand in the sketches' notation, with another dtype. Empty if it cannot have it.
std::string with_dtype(const std::string& operand, DType dtype) {
  const std::size_t bracket = operand.find('[');
  if (operand == "_") return operand;
  if (bracket == 0 || operand.ends_with("inf")) return "";
  if (bracket == std::string::npos) return strf("w:{0}[]~{1}:{1}", sketch_name(dtype), operand);
  if (operand.ends_with("~special") && !is_float(dtype)) return "";
  return (operand.starts_with("w:") ? "w:" : "") + sketch_name(dtype) + operand.substr(bracket);
}

/// The sketch, with this dtype for each input that the op's signature gives this type.
std::string with_dtype(const std::string& sketch, const Op& op, const std::string& type,
                       DType dtype) {
  const std::size_t open = sketch.find('(') + 1;
  const std::size_t close = sketch.find(')');
  std::vector<std::string> operands = list_items(sketch.substr(open, close - open));
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (op.input_list[std::min(i, op.input_list.size() - 1)].type != type) continue;
    operands[i] = with_dtype(operands[i], dtype);
    if (operands[i].empty()) return "";
  }
  return sketch.substr(0, open) + join(operands, ", ") + sketch.substr(close);
}

/// False for a dtype that the op does not take, or values that it refuses, such as a divisor of 0.
bool is_valid(const std::string& sketch) {
  try {
    Sketch(sketch).executor({.threads = 1, .kernels = Kernels::kReference}).run();
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw error.within(sketch);
    return false;
  }
}

}  // namespace

std::vector<Case> cases_of_dtype(DType dtype) {
  std::vector<Case> cases;
  for (const Case& test : load_cases()) {
    const Sketch sketch(test.sketch);
    const Model model = sketch.model();
    int64_t elements = 0;
    for (const auto& [name, input] : sketch.inputs) elements += input.size();
    const bool names_inputs = std::any_of(sketch.inputs.begin(), sketch.inputs.end(),
                                          [](const auto& input) { return input.first[0] != 't'; });
    if (model.nodes().size() != 1 || names_inputs || elements > kMostElements) continue;
    const Op& op = *find_op(model.nodes()[0].domain, model.nodes()[0].op);
    for (const char* type : {"T", "any", "index", "byte", "float", "number"}) {
      const auto has_type = [&](const Parameter& input) { return input.type == type; };
      if (std::none_of(op.input_list.begin(), op.input_list.end(), has_type)) continue;
      const std::string text = with_dtype(test.sketch, op, type, dtype);
      if (!text.empty() && is_valid(text)) cases.push_back({strf("{}_{}", test.name, type), text});
    }
  }
  return cases;
}

}  // namespace opscope::testing
