#include "vectors/spec_fields.h"

#include <algorithm>
#include <cfloat>
#include <nlohmann/json.hpp>

#include "formats/json/tensor.h"
#include "formats/model_files.h"
#include "opscope/tensor_files.h"
#include "runtime/errors.h"
#include "runtime/random.h"
#include "vectors/data_text.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

float scale_from(const JsonField& field) {
  if (!(field.real() >= FLT_MIN && field.real() <= FLT_MAX))
    throw field.expected("a scale above 0");
  return static_cast<float>(field.real());
}

}  // namespace

int64_t integer_within(const JsonField& field, int64_t low, int64_t high) {
  const int64_t value = field.integer();
  if (value < low || value > high)
    throw field.expected(strf("an integer from {} to {}", low, high));
  return value;
}

void check_size(const char* tensor, const Shape& shape) {
  if (element_count(shape) > kMostCaseElements)
    throw invalid("expected at most {} elements in the {}, found {}", kMostCaseElements, tensor,
                  shape);
}

CaseFields::CaseFields(const JsonField& field, const SpecContext& context)
    : field_(field), context_(context) {
  golden_.name = c_identifier(field_.at("name").text());
  read_arithmetic();
}

Shape CaseFields::shape_at(const char* key) const {
  Shape shape;
  for (const JsonField& each : field_.at(key).elements())
    shape.push_back(integer_within(each, 1, kMostCaseElements));
  check_size("input", shape);
  return shape;
}

void CaseFields::read_weights(const Shape& shape, int64_t filters) {
  layer_.weights.values = data(kWeights, shape);

  if (const std::optional<JsonField> scale = field_.find("weight_scale")) {
    std::vector<float> scales;
    for (const JsonField& each : scale->json().is_array() ? scale->elements() : std::vector{*scale})
      scales.push_back(scale_from(each));
    if (scales.size() != 1 && std::ssize(scales) != filters)
      throw scale->expected(strf("one scale, or {}", filters));
    layer_.weights.levels = Levels{scales};
  }
  read_bias({filters});
}

void CaseFields::read_bias(const Shape& shape) {
  const std::optional<JsonField> bias = field_.find("bias");
  if (!bias || bias->json() != false) layer_.bias = data(kBias, shape);
}

int CaseFields::choice(const char* key, const std::vector<std::string>& choices) const {
  const std::optional<JsonField> field = field_.find(key);
  if (!field) return 0;
  const auto found = std::find(choices.begin(), choices.end(), lower_case(field->text()));
  if (found == choices.end()) throw field->expected("one of " + quoted_list(choices));
  return static_cast<int>(found - choices.begin());
}

int64_t CaseFields::size(const char* key, int64_t fallback) const {
  const std::optional<JsonField> field = field_.find(key);
  return field ? integer_within(*field, 1, kMostCaseElements) : fallback;
}

Ints CaseFields::sizes(const char* key) const {
  const std::optional<JsonField> field = field_.find(key);
  if (!field || !field->json().is_array()) return Ints(2, size(key, 1));
  const std::vector<JsonField> both = field->elements();
  if (both.size() != 2) throw field->expected("a number, or [y, x]");
  return {integer_within(both[0], 1, kMostCaseElements),
          integer_within(both[1], 1, kMostCaseElements)};
}

void CaseFields::read_arithmetic() {
  VectorArithmetic& arithmetic = layer_.arithmetic;
  arithmetic.activation_bits = 8 << choice("type", {"int8", "int16"});
  arithmetic.weight_bits = 8 >> choice("weight_type", {"int8", "int4"});
  if (field_.find("bias_type"))
    arithmetic.bias_bits = 32 << choice("bias_type", {"int32", "int64"});
  if (const auto field = field_.find("per_channel")) arithmetic.per_channel = field->boolean();
  arithmetic.rounding = static_cast<Rounding>(choice("rounding", {"double", "single"}));
  check_arithmetic(arithmetic);
}

void CaseFields::read_activation() {
  const int activation = choice("activation", {"none", "relu", "relu6"});
  if (activation > 0) layer_.low = 0;
  if (activation > 1) layer_.high = 6;
  const std::optional<JsonField> clamp = field_.find("clamp");
  if (!clamp) return;
  const std::vector<JsonField> ends = clamp->elements();
  if (ends.size() != 2) throw clamp->expected("[least, largest]");
  const auto [least, largest] = signed_range(layer_.arithmetic.activation_bits);
  layer_.clamp.first = integer_within(ends[0], least, largest);
  layer_.clamp.second = integer_within(ends[1], layer_.clamp.first, largest);
}

std::optional<Levels> CaseFields::levels(const std::string& tensor) const {
  const std::optional<JsonField> zero = field_.find(tensor + "_zero_point");
  if (!zero && !field_.find(tensor + "_scale")) return std::nullopt;
  if (zero && layer_.arithmetic.activation_bits == 16 && zero->integer() != 0)
    throw zero->expected("0 for int16");
  return Levels{{scale_from(field_.at(tensor + "_scale"))},
                zero ? integer_within(*zero, -128, 127) : 0};
}

Tensor CaseFields::data(const Source& source, const Shape& shape) {
  check_size(source.key, shape);
  const std::optional<JsonField> own = field_.find(source.key);
  if (!own || own->json() == true) return kept(source, shape).cast(DType::kFloat64);
  Tensor values =
      within(source.key, [&] { return given(own->json(), shape); }).cast(DType::kFloat64);
  const std::span<double> all = values.data<double>();
  if (const auto bad = std::find_if(all.begin(), all.end(), is_off_scale); bad != all.end())
    throw own->locate(invalid("expected values below 1e30 in size, found {}", *bad));
  return values;
}

Tensor CaseFields::given(const Json& value, const Shape& shape) const {
  if (!value.is_string())
    return tensor_from_json(JsonField({{"dtype", "float64"}, {"shape", shape}, {"data", value}}));
  const fs::path path = context_.spec_folder / value.get<std::string>();
  if (const std::string kind = lower_case(path.extension().string());
      kind == ".txt" || kind == ".csv") {
    const Bytes content = map_file(path);
    return within(path.string(), [&] { return from_data_text(content.view, shape); });
  }
  const Tensor tensor = load_tensor(path);
  if (tensor.shape() != shape && tensor.shape() != Shape{element_count(shape)})
    throw invalid("{}: expected the shape {}, found {}", path, shape, tensor.shape());
  return reshaped(tensor, shape);
}

std::pair<float, float> CaseFields::range_of(const Source& source) const {
  const std::optional<JsonField> field = field_.find(source.range_key);
  if (!field) return {-source.reach, source.reach};
  const std::vector<JsonField> ends = field->elements();
  if (ends.size() != 2 || is_off_scale(ends[0].real()) || is_off_scale(ends[1].real()) ||
      ends[0].real() > ends[1].real())
    throw field->expected("[least, largest]");
  return {ends[0].real(), ends[1].real()};
}

Tensor CaseFields::kept(const Source& source, const Shape& shape) {
  const std::pair<float, float> range = range_of(source);
  const fs::path path = context_.output / golden_.name / source.file;
  const bool exists = fs::exists(path);
  const Bytes old = exists ? map_own_file(path) : Bytes();
  if (exists && !(context_.options.*source.regenerate)) {
    const std::string advice = strf("--regenerate {} draws new data", source.group);
    Tensor values;
    try {
      values = from_data_text(old.view, shape);
    } catch (const Error& error) {
      throw invalid("{}: {}; {}", path, error.what(), advice);
    }
    const auto [least, largest] = std::ranges::minmax(values.data<float>());
    if (field_.find(source.range_key) && (least < range.first || largest > range.second))
      golden_.warnings.push_back(
          strf("{} has values outside {}; {}", source.file, source.range_key, advice));
    return values;
  }
  // The old data is part of the seed, so that renewing it gives other data, reproducibly.
  const std::optional<JsonField> seed = field_.find("seed");
  Random random(
      seed && !context_.options.seed ? integer_within(*seed, 0, INT64_MAX) : context_.seed,
      strf("{}/{}{}", golden_.name, source.file, old.view.substr(0, 4096)));
  Tensor values(DType::kFloat32, shape);
  for (float& value : values.data<float>())
    value =
        static_cast<float>(range.first + (double{range.second} - range.first) * random.uniform());
  return from_data_text(golden_.kept[source.file] = to_data_text(values), shape);
}

}  // namespace opscope
