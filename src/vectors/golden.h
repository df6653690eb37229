// One case of test vectors, ready to be written.
#pragma once

#include <map>

#include "opscope/vectors.h"
#include "runtime/text.h"
#include "vectors/small_graph.h"

namespace opscope {

struct Golden {
  /// The array CASE_NAME, in NAME_data.h.
  struct Array {
    std::string name;
    Tensor values;           ///< An empty one is a null pointer.
    bool gives_way = false;  ///< Its name is a macro, so that a test may have defined it already.
  };

  std::string name{};  ///< A C identifier.
  std::string node{};  ///< Of the model that it comes from, if any.
  std::string op{};
  std::vector<std::pair<std::string, std::string>> defines{};
  std::vector<Array> arrays{};
  SmallGraph graph{};
  TensorMap outputs{};
  std::string tflite{};                       ///< The content of model.tflite, if it has one.
  std::map<std::string, std::string> kept{};  ///< Files of newly drawn data, by name.
  std::vector<std::string> warnings{};

  template <class T>
  void define(const std::string& macro, const T& value) {
    defines.emplace_back(macro, strf("{}", value));
  }

  /// A macro for each size, named by the pattern and one of these words.
  void define_each(std::string_view pattern, std::string_view words, const Ints& sizes);
};

/// In lower case, and fit to begin any C identifier and to be a folder's name.
std::string c_identifier(std::string_view name);

/// A C literal that gives this value back.
std::string c_real(double value, bool is_double = false);

/// Throws if writing the case into `folder` would replace a file that someone else made.
void expect_replaceable(const Golden& golden, const std::filesystem::path& folder);

VectorCase write_case(const Golden& golden, const std::filesystem::path& folder);

}  // namespace opscope
