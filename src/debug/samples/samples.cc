#include "debug/samples/samples.h"

#include <algorithm>
#include <cstring>

#include "executor/fitting.h"
#include "formats/tensor_formats.h"
#include "graph/dims.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

/// Its tensor files and folders, with "9" before "10". Hidden ones and other files are passed over.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    const std::string kind = lower_case(entry.path().extension().string());
    if (name.starts_with('.') || name.starts_with("__")) continue;
    if (entry.is_directory() || kind == ".npy" || kind == ".npz" || kind == ".safetensors" ||
        kind == ".pb")
      entries.push_back(entry.path());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return entries;
}

/// The N of ONNX's input_N.pb.
std::optional<std::size_t> position_of_input(const fs::path& file) {
  constexpr std::string_view kPrefix = "input_";
  const std::string stem = file.stem().string();
  if (file.extension() != ".pb" || !stem.starts_with(kPrefix)) return std::nullopt;
  return number_in<std::size_t>(stem.substr(kPrefix.size()));
}

}  // namespace

Samples::Samples(const fs::path& path, std::vector<TensorInfo> inputs)
    : paths_{path}, inputs_(std::move(inputs)) {
  for (const TensorInfo& input : inputs_) names_.push_back(input.name);
  if (fs::is_directory(path)) {
    std::vector<fs::path> entries = entries_of(path);
    const bool is_one = std::ranges::any_of(entries, [&](const fs::path& entry) {
      return entry.filename() == "output_0.pb" ||
             (names_.size() > 1 &&
              (position_of_input(entry) || std::ranges::count(names_, entry.stem().string()) > 0));
    });
    if (entries.empty()) {
      throw invalid(
          "{}: expected samples: .npz, .npy, .safetensors or .pb files, or test_data_set_N "
          "folders; found none",
          path);
    }
    paths_ =
        is_one ? std::vector{path.has_filename() ? path : path.parent_path()} : std::move(entries);
  }
  given_ = keys_of(read(paths_[0]));
}

TensorMap Samples::read_folder(const fs::path& folder) const {
  TensorMap tensors;
  for (const fs::path& file : entries_of(folder)) {
    const std::string stem = file.stem().string();
    if (fs::is_directory(file) || (stem.starts_with("output_") && file.extension() == ".pb"))
      continue;
    const TensorMap held = load_tensors(file, names_);
    for (const auto& [own, tensor] : held) {
      const std::optional<std::size_t> position = position_of_input(file);
      const std::string& name = held.size() > 1 || std::ranges::count(names_, own) > 0 ? own
                                : position && *position < names_.size() ? names_[*position]
                                                                        : stem;
      if (!tensors.emplace(name, tensor).second)
        throw invalid("{}: '{}' is given twice; expected it once", folder, name);
    }
  }
  return tensors;
}

TensorMap Samples::read(const fs::path& path) const {
  TensorMap held = fs::is_directory(path) ? read_folder(path) : load_tensors(path, names_);
  if (held.size() == 1 && names_.size() == 1) held = {{names_[0], held.begin()->second}};
  return within(path.string(), [&] {
    TensorMap tensors;  // Without the others, such as labels.
    for (const TensorInfo& input : inputs_) {
      if (!held.contains(input.name)) continue;
      tensors[input.name] = fitted(held[input.name], input, [](const std::string& change) {
        log_message(LogLevel::kInfo, change);
      });
      check_fits(input, tensors[input.name].type(), "input");
    }
    if (!tensors.empty()) return tensors;
    throw invalid("expected the model's inputs ({}), found {}", quoted_list(names_),
                  held.contains("") ? "a tensor without a name" : quoted_list(keys_of(held)));
  });
}

TensorMap Samples::load(int index) const {
  if (paths_[index].empty()) return shared_;
  TensorMap tensors = read(paths_[index]);
  if (keys_of(tensors) != given_) {
    throw invalid("{}: expected the inputs that {} has ({}), found {}", paths_[index], name(0),
                  quoted_list(given_), quoted_list(keys_of(tensors)));
  }
  tensors.insert(shared_.begin(), shared_.end());
  return tensors;
}

}  // namespace opscope
