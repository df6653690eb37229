#include <cmath>
#include <nlohmann/json.hpp>

#include "executor/outline.h"
#include "formats/json/tensor.h"
#include "formats/tensor_formats.h"
#include "graph/sequences.h"
#include "reports/table.h"
#include "runtime/elements.h"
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

/// A line, or a list, for each row of the batch.
std::string tokens_text(const Tensor& tokens, bool as_json) {
  std::vector<std::vector<std::int64_t>> rows(tokens.shape()[0]);
  for (std::int64_t i = 0; i < tokens.size(); ++i)
    rows[i / tokens.shape()[1]].push_back(tokens.data<std::int64_t>()[i]);
  if (as_json) return format_json({{"tokens", rows}});
  std::string text;
  for (const std::vector<std::int64_t>& row : rows) {
    for (const std::int64_t token : row) text += strf("{} ", token);
    text.back() = '\n';
  }
  return text;
}

template <class Executor>
Outputs outputs_of(Executor& executor, const Setup& setup) {
  if constexpr (std::is_same_v<Executor, RuntimeExecutor>) {
    executor.run();
  } else {
    if (setup.decode > 0) return {{"tokens", executor.decode(setup.decode)}};
    setup.calls > 0 ? executor.run_calls(setup.calls) : executor.run();
  }
  if constexpr (kIsLocal<Executor>) executor.flush_checkpoints();
  Outputs outputs;
  for (const TensorInfo& info : executor.outputs()) {
    if constexpr (kIsLocal<Executor>) {
      if (is_own_state(executor.model(), info.name)) break;
      outputs.emplace_back(info.name, executor.get_output_zero_copy(outputs.size()));
    } else {
      outputs.emplace_back(info.name, executor.get_output(outputs.size()));
    }
  }
  return with_sequences_unpacked(outputs);
}

}  // namespace

int run(CommandLine& line) {
  Setup setup;
  Output output;
  output.declare_unchecked(line,
                           "Save the outputs: .npz, .safetensors, .npy, .pb, .wav, .json or .csv");
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_runtime(line);
  setup.declare_remote(line);
  line.parse();
  const std::string extension = lower_case(std::filesystem::path(output.path).extension().string());
  const bool as_tensors =
      !output.path.empty() && extension != ".json" && extension != ".csv" && extension != ".txt";
  if (as_tensors && extension != ".wav") check_tensor_extension(output.path);
  const Outputs outputs = setup.on_executor([&](auto& executor) {
    return within(setup.model, [&] { return outputs_of(executor, setup); });
  });
  if (extension == ".wav") {
    if (setup.media.rate == 0) throw invalid("{}: expected --sample-rate, found none", output.path);
    const auto& [name, samples] =
        *std::ranges::max_element(outputs, {}, [](const auto& each) { return each.second.size(); });
    const std::string written = write_sound(output.path, samples, setup.media.rate);
    notice(strf("wrote {} from output '{}' to {}", written, name, output.path));
    return 0;
  }
  if (as_tensors) {
    save_tensors(output.path, TensorMap(outputs.begin(), outputs.end()));
    notice(strf("wrote {} to {}", count_of(outputs.size(), "output"), output.path));
    return 0;
  }
  const std::string format = output.format();
  if (setup.decode > 0 && format != "csv") {
    output.write(tokens_text(outputs[0].second, format == "json"));
    return 0;
  }
  output.write(format == "json"  ? outputs_json(outputs)
               : format == "csv" ? outputs_csv(outputs)
                                 : outputs_table(outputs, output.table_options().width));
  return 0;
}

}  // namespace opscope::command
