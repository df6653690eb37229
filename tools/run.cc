#include <cmath>
#include <nlohmann/json.hpp>

#include "debug/table.h"
#include "formats/json_tensor.h"
#include "runtime/elements.h"
#include "runtime/errors.h"
#include "terminal.h"

namespace opscope::command {
namespace {

using Outputs = std::vector<std::pair<std::string, Tensor>>;

std::string element_text(const Tensor& tensor, std::int64_t index, const char* float_format) {
  std::string text;
  with_wide_type(tensor.dtype(), [&]<class T>(T) {
    const T value = load_element<T>(tensor.dtype(), tensor.raw_data(), index);
    if (tensor.dtype() == DType::kBool) {
      text = value != 0 ? "true" : "false";
    } else if (std::isnan(value)) {
      text = "nan";
    } else {
      text = strf(std::is_floating_point_v<T> ? float_format : "{}", value);
    }
  });
  return text;
}

std::string outputs_table(const Outputs& outputs, int width) {
  constexpr std::int64_t kMostShown = 32;
  std::string text;
  for (const auto& [name, tensor] : outputs) {
    text += strf("{}  {}\n", visible(name), tensor.type());
    std::string line = " ";
    for (std::int64_t i = 0; i < std::min(tensor.size(), kMostShown); ++i) {
      const std::string entry = " " + element_text(tensor, i, "{:.6g}");
      if (std::ssize(line + entry) > width) text += std::exchange(line, " ") + "\n";
      line += entry;
    }
    if (tensor.size() > 0) text += line + "\n";
    if (tensor.size() > kMostShown)
      text += strf("  … and {} more; -o FILE.npz saves them all\n", tensor.size() - kMostShown);
  }
  return text;
}

std::string outputs_csv(const Outputs& outputs) {
  Table table({{"name"}, {"index", true}, {"value", true}});
  for (const auto& [name, tensor] : outputs) {
    const char* exact = tensor.dtype() == DType::kFloat64 ? "{}" : "{:.9g}";
    for (std::int64_t i = 0; i < tensor.size(); ++i)
      table.add_row({name, std::to_string(i), element_text(tensor, i, exact)});
  }
  return table.to_csv();
}

std::string outputs_json(const Outputs& outputs) {
  OrderedJson list = OrderedJson::array();
  for (const auto& [name, tensor] : outputs) {
    list.push_back({{"name", name}});
    list.back().update(tensor_to_json(tensor));
  }
  return format_json({{"outputs", std::move(list)}});
}

}  // namespace

void run(const Arguments& arguments) {
  DebugExecutor executor = prepare_executor(arguments);
  within(arguments.model, [&] { executor.run(); });
  Outputs outputs;
  for (const TensorInfo& output : executor.outputs()) {
    outputs.emplace_back(output.name, executor.get_output_zero_copy(outputs.size()));
  }
  const std::string extension =
      lower_case(std::filesystem::path(arguments.output).extension().string());
  if (!arguments.output.empty() && extension != ".json" && extension != ".csv" &&
      extension != ".txt") {
    save_tensors(arguments.output, TensorMap(outputs.begin(), outputs.end()));
    return notice(strf("wrote {} to {}", count_of(outputs.size(), "output"), arguments.output));
  }
  const Format format = format_of(arguments);
  write_result(arguments, format == Format::kJson ? outputs_json(outputs)
                          : format == Format::kCsv
                              ? outputs_csv(outputs)
                              : outputs_table(outputs, table_options(arguments).width));
}

}  // namespace opscope::command
