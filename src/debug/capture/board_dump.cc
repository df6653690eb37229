#include "debug/capture/board_dump.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "debug/debug_impl.h"
#include "formats/json/text.h"
#include "formats/model_files.h"
#include "runtime/elements.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLabel = "layer";

/// Of "layer07", with or without "_" and more.
std::optional<int> layer_number(std::string_view word) {
  if (!lower_case(word).starts_with(kLabel)) return {};
  return number_in<int>(word.substr(kLabel.size(), word.find('_') - kLabel.size()));
}

bool is_layer_file(const fs::path& path) {
  const std::string kind = lower_case(path.extension().string());
  return layer_number(path.stem().string()) && (kind == ".bin" || kind == ".txt" || kind == ".csv");
}

std::vector<std::string> words_of(std::string_view line) {
  std::string spaced(line);
  std::ranges::replace_if(
      spaced,
      [](char c) { return std::string_view(",;:={}[]\"\t\r").find(c) != std::string_view::npos; },
      ' ');
  std::vector<std::string> words;
  for (const std::string_view word : split(spaced, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

/// A hexadecimal number is an integer's bits.
std::optional<double> value_of(std::string_view word, DType dtype) {
  if (word.starts_with('+')) word.remove_prefix(1);
  if (!lower_case(word).starts_with("0x")) return number_in<double>(word);
  std::uint64_t bits = 0;
  const auto [end, error] = std::from_chars(word.begin() + 2, word.end(), bits, 16);
  if (error != std::errc() || end != word.end() || is_float(dtype)) return {};
  const bool fits = size_of(dtype) == sizeof(bits) || bits >> (8 * size_of(dtype)) == 0;
  return fits ? load_element<double>(dtype, &bits, 0) : static_cast<double>(bits);
}

class BoardDump {
 public:
  explicit BoardDump(DebugExecutor& executor)
      : executor_(executor), graph_(executor.impl().graph()) {}

  void add_bytes(int layer, std::string_view bytes) {
    const Tensor tensor = begin(layer);
    if (bytes.size() != tensor.byte_size())
      throw invalid("expected {} bytes for {}, found {}", tensor.byte_size(), tensor.type(),
                    bytes.size());
    std::ranges::copy(bytes, static_cast<char*>(tensor.raw_data()));
  }

  /// A layer's values follow its name, on that line and the next ones. Other lines are passed over.
  void add_text(std::string_view bytes, std::optional<int> layer) {
    if (layer) open_ = begin(*layer);
    std::string text = to_utf8(bytes);
    for (int number = 1; const std::string_view line :
                         split(text, text.find('\n') == std::string::npos ? '\r' : '\n'))
      within(strf("line {}", number++), [&] { add_line(words_of(line)); });
    end();
  }

  TensorMap tensors;

 private:
  Tensor begin(int layer) {
    if (layer < 0 || layer >= std::ssize(graph_.nodes))
      throw invalid("expected a layer from 0 to {}, found {}", graph_.nodes.size() - 1, layer);
    const std::string& name = graph_.values[graph_.nodes[layer].outputs[0]].name;
    const TensorType type = executor_.get_tensor(name).type();
    if (tensors.contains(name)) throw invalid("expected one run, found layer {} twice", layer);
    layer_ = layer;
    return tensors[name] = Tensor(type.dtype, type.shape);
  }

  void end() {
    if (open_.defined() && count_ != open_.size())
      throw invalid("expected {} for layer {}, which is {}, found {}",
                    count_of(open_.size(), "value"), layer_, open_.type(), count_);
    open_ = {};
    count_ = 0;
  }

  void add_line(const std::vector<std::string>& words) {
    auto first = std::ranges::find_if(
        words, [](const std::string& word) { return layer_number(word).has_value(); });
    const auto are_values = [&](auto from) {
      return std::all_of(from, words.end(), [](const std::string& word) {
        return value_of(word, DType::kInt64).has_value();
      });
    };
    if (first == words.end()) {
      first = words.begin();
      if (!open_.defined() || !are_values(first)) return;
    } else if (are_values(first + 1)) {
      end();
      open_ = begin(layer_number(*first++).value_or(0));
    } else {
      return;
    }
    for (; first != words.end(); ++first, ++count_) {
      const std::optional<double> value = value_of(*first, open_.dtype());
      const int64_t at = std::min(count_, open_.size() - 1);
      if (at >= 0) store_element(open_.dtype(), open_.raw_data(), at, value.value_or(0));
      if (!value || (at >= 0 && !is_float(open_.dtype()) &&
                     load_element<double>(open_.dtype(), open_.raw_data(), at) != *value))
        throw invalid("expected a value of {} for layer {}, found {}", open_.dtype(), layer_,
                      *first);
    }
  }

  DebugExecutor& executor_;
  const ResolvedGraph& graph_;
  Tensor open_;
  int layer_ = 0;
  int64_t count_ = 0;
};

}  // namespace

bool is_board_dump(const fs::path& path) {
  const std::string kind = lower_case(path.extension().string());
  if (!fs::is_directory(path)) return kind == ".txt" || kind == ".log";
  return std::any_of(fs::directory_iterator(path), fs::directory_iterator(),
                     [](const fs::path& each) { return is_layer_file(each); });
}

TensorMap read_board_dump(const fs::path& path, DebugExecutor& executor) {
  BoardDump dump(executor);
  std::vector<fs::path> files{path};
  if (fs::is_directory(path)) {
    files.assign(fs::directory_iterator(path), fs::directory_iterator());
    std::erase_if(files, std::not_fn(is_layer_file));
    std::ranges::sort(files);
  }
  for (const fs::path& file : files) {
    const Bytes content = map_file(file);
    const std::optional<int> layer = layer_number(file.stem().string());
    within(file.string(), [&] {
      lower_case(file.extension().string()) == ".bin"
          ? dump.add_bytes(layer.value_or(0), content.view)
          : dump.add_text(content.view, layer);
    });
  }
  if (dump.tensors.empty())
    throw invalid("{}: expected lines such as 'layer07_conv_2d: 12, -3, 0', found none", path);
  return std::move(dump.tensors);
}

}  // namespace opscope
