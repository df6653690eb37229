#include "support/sketch.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "formats/json/tensor.h"
#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope::testing {
namespace {

std::string trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \n");
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(" \n") + 1 - first));
}

DType short_dtype(const std::string& name) {
  if (name == "bool") return DType::kBool;
  if (name == "bf16") return DType::kBFloat16;
  return parse_dtype((name[0] == 'f' ? "float" : name[0] == 'u' ? "uint" : "int") + name.substr(1));
}

class Parser {
 public:
  explicit Parser(TensorMap& inputs) : inputs_(inputs) {}

  std::string parse(const std::string& text) {
    for (const std::string_view each : split(text, ';')) statement(trimmed(each));
    return graph_.dump();
  }

 private:
  void statement(const std::string& text) {
    if (text.starts_with("opset ")) {
      graph_["opset"] = std::stoi(text.substr(6));
      return;
    }
    if (text.starts_with("return ")) {
      graph_["outputs"] = list_items(text.substr(7));
      return;
    }
    const std::size_t open = text.find('(');
    const std::size_t equals = text.find('=') < open ? text.find('=') : std::string::npos;
    const std::vector<std::string> outputs =
        list_items(equals == std::string::npos ? "y" : text.substr(0, equals));
    if (open == std::string::npos) {
      operand(trimmed(text.substr(equals + 1)), outputs[0]);
      return;
    }
    const std::size_t close = text.find(')');
    OrderedJson node{{"name", outputs[0]},
                     {"op", trimmed(text.substr(equals + 1, open - equals - 1))},
                     {"inputs", OrderedJson::array()},
                     {"outputs", outputs}};
    if (const std::string op = node["op"]; op.starts_with("ms.")) {
      node["op"] = op.substr(3);
      node["domain"] = "com.microsoft";
    }
    for (const std::string& item : list_items(text.substr(open + 1, close - open - 1))) {
      node["inputs"].push_back(operand(item, strf("t{}", serial_++)));
    }
    std::string rest = trimmed(text.substr(close + 1));
    if (const std::size_t at = rest.rfind('@'); at != std::string::npos) {
      node["device"] = rest.substr(at + 1);
      rest = trimmed(rest.substr(0, at));
    }
    if (!rest.empty()) node["attrs"] = OrderedJson::parse(rest);
    graph_["nodes"].push_back(node);
    graph_["outputs"] = outputs;
  }

  std::string operand(const std::string& text, const std::string& name) {
    if (text == "_") return "";
    const std::size_t bracket = text.find('[');
    const bool number = text[0] == '-' || std::isdigit(text[0]) != 0;
    if (!number && bracket == std::string::npos) return text;
    Tensor tensor;
    if (bracket == 0) {
      const auto values = OrderedJson::parse(text).get<Shape>();
      tensor = Tensor::from({std::ssize(values)}, values);
    } else if (number) {
      tensor = text.find_first_of(".ei") == std::string::npos
                   ? Tensor::from<std::int64_t>({}, {std::stoll(text)})
                   : Tensor::from({}, {std::stof(text)});
    } else {
      tensor = random_tensor(text.substr(text.starts_with("w:") ? 2 : 0));
    }
    if (number || bracket == 0 || text.starts_with("w:")) {
      graph_["constants"][name] = tensor_to_json(tensor);
    } else {
      graph_["inputs"].push_back(
          {{"name", name}, {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}});
      inputs_[name] = tensor;
    }
    return name;
  }

  Tensor random_tensor(const std::string& text) {
    static constexpr std::array<double, 12> kSpecial{NAN,  INFINITY, -INFINITY, 0.0,  -0.0,  200,
                                                     -200, 88,       1e-40,     1e30, -1e30, 1e-10};
    const std::size_t open = text.find('[');
    const std::size_t close = text.find(']');
    const DType dtype = short_dtype(text.substr(0, open));
    Tensor tensor(dtype, OrderedJson::parse(text.substr(open, close + 1 - open)).get<Shape>());
    const std::string range = text.substr(close + 1);
    const std::size_t colon = range.find(':');
    double low = dtype == DType::kBool || is_unsigned(dtype) ? 0 : -5;
    double high = dtype == DType::kBool ? 1 : 5;
    if (colon != std::string::npos) {
      low = std::stod(range.substr(1));
      high = std::stod(range.substr(colon + 1));
    }
    if (!is_float(dtype)) {  // A range that was written for another dtype.
      low = std::ceil(is_signed(dtype) ? low : std::max(low, 0.0));
      high = std::max(low, std::floor(high));
    }
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      double value =
          std::uniform_real_distribution<double>(low, is_float(dtype) ? high : high + 1)(random_);
      if (!is_float(dtype)) value = std::floor(value);
      if (is_float(dtype) && colon == std::string::npos) value = normal_(random_);
      if (range == "~special" && random_() % 2 == 0) value = kSpecial[random_() % kSpecial.size()];
      store_element(dtype, tensor.raw_data(), i, value);
    }
    return tensor;
  }

  TensorMap& inputs_;
  OrderedJson graph_{{"format", "opscope"},
                     {"version", 1},
                     {"opset", 20},
                     {"inputs", OrderedJson::array()},
                     {"nodes", OrderedJson::array()}};
  std::mt19937 random_{1};
  std::normal_distribution<double> normal_;
  int serial_ = 0;
};

}  // namespace

std::vector<std::string> list_items(std::string_view text) {
  std::vector<std::string> parts(trimmed(text).empty() ? 0 : 1);
  bool inside = false;
  for (const char c : trimmed(text)) {
    inside = c == '[' || (inside && c != ']');
    if (c == ',' && !inside) {
      parts.emplace_back();
    } else if (c != ' ') {
      parts.back() += c;
    }
  }
  return parts;
}

Sketch::Sketch(const std::string& text) { json = Parser(inputs).parse(text); }

DebugExecutor Sketch::executor(const ExecutorOptions& options) const {
  DebugExecutor result(model(), options);
  for (const auto& [name, tensor] : inputs) result.set_input(name, tensor);
  return result;
}

}  // namespace opscope::testing
