// The keys and the data of one case of a spec.
#pragma once

#include "vectors/layer.h"
#include "vectors/spec_case.h"

namespace opscope {

inline constexpr int64_t kMostCaseElements = 1 << 24;

/// Where a tensor comes from, if the case does not give it.
struct Source {
  const char* key;
  const char* range_key;
  const char* file;
  const char* group;  ///< For --regenerate.
  bool SpecVectorOptions::* regenerate;
  double reach;  ///< Of the default range.
};
inline constexpr Source kInput{
    "input", "input_range", "input.txt", "input", &SpecVectorOptions::regenerate_input, 4};
inline constexpr Source kInput2{
    "input2", "input2_range", "input2.txt", "input", &SpecVectorOptions::regenerate_input, 4};
inline constexpr Source kWeights{
    "weights", "weight_range", "kernel.txt", "weights", &SpecVectorOptions::regenerate_weights, 1};
inline constexpr Source kBias{
    "bias", "bias_range", "bias.txt", "biases", &SpecVectorOptions::regenerate_biases, 1};

inline constexpr Source kTimeWeights{"time_weights",
                                     "weight_range",
                                     "time_kernel.txt",
                                     "weights",
                                     &SpecVectorOptions::regenerate_weights,
                                     1};
inline constexpr Source kHiddenWeights{"hidden_weights",
                                       "hidden_weight_range",
                                       "hidden_kernel.txt",
                                       "weights",
                                       &SpecVectorOptions::regenerate_weights,
                                       0.5};

int64_t integer_within(const JsonField& field, int64_t low, int64_t high);
void check_size(const char* tensor, const Shape& shape);

/// Reads them into a layer, as far as all ops have them alike.
class CaseFields {
 protected:
  CaseFields(const JsonField& field, const SpecContext& context);

  /// In any letter case; the first if the key is missing.
  int choice(const char* key, const std::vector<std::string>& choices) const;

  int64_t size(const char* key, int64_t fallback) const;
  Ints sizes(const char* key) const;  ///< [y, x], or one number for both.
  Shape shape_at(const char* key) const;
  std::optional<Levels> levels(const std::string& tensor) const;
  Tensor data(const Source& source, const Shape& shape);  ///< float64.

  void read_activation();
  void read_weights(const Shape& shape, int64_t filters);  ///< With their scales and the bias.
  void read_bias(const Shape& shape);

  const JsonField& field_;
  Layer layer_;
  Golden golden_;

 private:
  void read_arithmetic();
  Tensor given(const Json& value, const Shape& shape) const;
  std::pair<float, float> range_of(const Source& source) const;
  Tensor kept(const Source& source, const Shape& shape);

  const SpecContext& context_;
};

/// For the ops that are not a Layer's.
Golden builtin_from_spec(const JsonField& field, const SpecContext& context);

}  // namespace opscope
