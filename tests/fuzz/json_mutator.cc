// Changing bytes seldom leaves valid JSON, so most changes to JSON are made to its values.
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "graph/op_def.h"

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using Json = nlohmann::json;

class Mutator {
 public:
  Mutator(Json& root, unsigned seed) : random_(seed) { collect(root); }

  void change_one() {
    Json* value = pick(values_);
    for (int tries = below(4); tries > 0 && !value->is_number(); --tries) value = pick(values_);
    if (below(30) == 0) {
      *value = Json(*pick(values_));
    } else if (value->is_number()) {
      *value = number();
    } else if (value->is_string()) {
      *value = word(value->get<std::string>());
    } else if (value->is_structured() && !value->empty() && below(2) == 0) {
      value->erase(std::next(value->begin(), below(value->size())));
    } else if (value->is_array()) {
      value->push_back(value->empty() ? number() : Json(value->at(below(value->size()))));
    } else if (value->is_object() && value->contains("op")) {
      add_attribute(*value);
    }
  }

 private:
  void collect(Json& value) {
    values_.push_back(&value);
    if (value.is_string()) words_.push_back(value);
    if (!value.is_structured()) return;
    // A tensor's elements would otherwise take nearly every change.
    int left = value.is_array() && !value.empty() && value[0].is_number() ? 6 : INT32_MAX;
    for (auto member = value.begin(); member != value.end() && left-- > 0; ++member)
      collect(*member);
  }

  int below(std::size_t count) { return static_cast<int>(random_() % count); }

  template <class List>
  typename List::value_type pick(const List& list) {
    return list[below(list.size())];
  }

  Json number() {
    static const Json edges = Json::parse(
        "[0, 0, -1, 17, 64, 255, 1000, 65536, 2147483647, -2147483648, 2147483648, 4294967296,"
        " 4611686018427387904, 9223372036854775807, -9223372036854775808, 0.5, -0.5, 1e-40, 1e30,"
        " -1e30, \"NaN\", \"Infinity\"]");
    return below(2) == 0 ? Json(below(12) - 3) : pick(edges);
  }

  std::string word(const std::string& old) {
    static const std::vector<std::string> dtypes{"bool",    "int8",    "int16",   "int32",
                                                 "int64",   "uint8",   "uint64",  "float16",
                                                 "float32", "float64", "bfloat16"};
    if (opscope::find_op("", old)) return pick(opscope::all_ops())->name;
    if (std::count(dtypes.begin(), dtypes.end(), old) > 0) return pick(dtypes);
    return below(5) == 0 ? "" : pick(words_);
  }

  void add_attribute(Json& node) {
    const Json domain = node.value("domain", Json(""));
    if (!node["op"].is_string() || !domain.is_string()) return;
    const opscope::Op* op =
        opscope::find_op(domain.get<std::string>(), node["op"].get<std::string>());
    if (!op || op->attr_list.empty()) return;
    if (!node["attrs"].is_object()) node["attrs"] = Json::object();
    const opscope::Parameter attribute = pick(op->attr_list);
    Json& value = node["attrs"][attribute.name] = number();
    if (!attribute.type.ends_with('s')) return;
    value = Json::array();
    for (int count = below(5); count > 0; --count) value.push_back(number());
  }

  std::minstd_rand random_;
  std::vector<Json*> values_;
  std::vector<std::string> words_;
};

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  Json json = seed % 5 == 0 ? Json() : Json::parse(data, data + size, nullptr, false);
  if (!json.is_object()) return LLVMFuzzerMutate(data, size, most);
  Mutator(json, seed).change_one();
  const std::string text = json.dump();
  if (text.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::memcpy(data, text.data(), text.size());  // NOLINT(bugprone-not-null-terminated-result)
  return text.size();
}
// NOLINTEND(readability-identifier-naming)
