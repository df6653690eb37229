#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/errors.h"
#include "runtimes/steps/kernel_log.h"

namespace opscope {
namespace {

/// TensorRT names a fused layer after its parts: "a + b", "PWN(a, b)", "a || b", or
/// "{ForeignNode[a...b]}".
std::vector<std::string> parts_of_layer(std::string name) {
  for (const std::string_view mark :
       {" + ", " || ", ", ", "...", "PWN(", "{ForeignNode[", "]}", ")"}) {
    for (std::size_t at = name.find(mark); at != std::string::npos; at = name.find(mark, at))
      name.replace(at, mark.size(), "\n");
  }
  std::vector<std::string> parts;
  for (const std::string_view part : split(name, '\n')) {
    if (!part.empty()) parts.emplace_back(part);
  }
  return parts;
}

/// From "[ONNX Layer: a]", any number of times, with control characters between.
std::vector<std::string> onnx_layers_in(std::string metadata) {
  constexpr std::string_view kStart = "[ONNX Layer: ";
  std::ranges::replace_if(metadata, [](char c) { return c == '\x1e' || c == '\x1f'; }, '\n');
  std::vector<std::string> names;
  for (std::size_t at = metadata.find(kStart); at != std::string::npos;) {
    const std::size_t from = at + kStart.size();
    at = metadata.find(kStart, from);
    const std::string entry = metadata.substr(from, std::min(at, metadata.find('\n', from)) - from);
    names.push_back(entry.substr(0, entry.rfind(']')));
  }
  return names;
}

/// From a format such as "Channel major FP16 format where channel % 8 == 0".
std::string precision_of_format(const std::string& format) {
  const std::string text = lower_case(format);
  for (const auto& [word, precision] : {std::pair("int8", "int8"),
                                        {"bf16", "bf16"},
                                        {"bfloat16", "bf16"},
                                        {"fp16", "fp16"},
                                        {"half", "fp16"},
                                        {"fp8", "fp8"},
                                        {"fp32", "fp32"},
                                        {"float", "fp32"}}) {
    if (text.find(word) != std::string::npos) return precision;
  }
  return "";
}

}  // namespace

TrtexecProfile read_trtexec_profile(const JsonField& profile) {
  TrtexecProfile read;
  for (const JsonField& entry : profile.elements()) {
    if (const std::optional<JsonField> count = entry.find("count")) {
      read.runs = count->integer();
      continue;
    }
    const std::string name = entry.at("name").text();
    const bool reformats = name.find("Reformatting CopyNode") != std::string::npos ||
                           name.find(" reformatter ") != std::string::npos;
    read.kernels.push_back({.name = name,
                            .op = reformats ? "Reformat" : "",
                            .kernel = reformats ? "Reformat" : "",
                            .provider = "TensorRT",
                            .layers = parts_of_layer(name)});
    read.means_us.push_back(1000 * entry.at("averageMs").real());
    read.medians_us.push_back(1000 * entry.find("medianMs").value_or(entry.at("averageMs")).real());
  }
  return read;
}

void add_trtexec_layers(const JsonField& info, std::vector<ForeignKernel>& kernels) {
  std::multimap<std::string, ForeignKernel*> by_name;
  for (ForeignKernel& kernel : kernels) by_name.emplace(kernel.name, &kernel);
  const std::size_t count = by_name.size();
  for (const JsonField& layer : info.at("Layers").elements()) {
    if (layer.json().is_string())
      throw layer.expected(
          "a layer's details, which need an engine built with --profilingVerbosity=detailed");
    const auto found = by_name.lower_bound(layer.at("Name").text());
    if (found == by_name.end() || found->first != layer.text("Name")) continue;
    ForeignKernel& kernel = *by_name.extract(found).mapped();
    kernel.op = layer.find("ParameterType") ? layer.text("ParameterType") : layer.text("LayerType");
    kernel.kernel = layer.text(layer.find("TacticName") ? "TacticName" : "LayerType");
    for (const JsonField& input : layer.elements("Inputs")) {
      kernel.inputs.push_back(input.text("Name"));
      if (kernel.precision.empty())
        kernel.precision =
            precision_of_format(input.text("Format/Datatype") + input.text("Datatype"));
    }
    for (const JsonField& output : layer.elements("Outputs"))
      kernel.outputs.push_back(output.text("Name"));
    if (std::vector<std::string> names = onnx_layers_in(layer.text("Metadata")); !names.empty())
      kernel.layers = std::move(names);
  }
  if (by_name.size() == count)
    throw invalid("expected the layers of the engine that was profiled, found none of them");
}

}  // namespace opscope
