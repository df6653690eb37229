// The builtin ops of the .tflite format: their codes, and the fields of their options.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opscope::tflite {

/// Empty for a code that is newer than this list.
std::string_view builtin_name(int code);
int builtin_code(std::string_view name);

/// One becomes the node's attribute of its name.
struct Option {
  enum Kind { kByte, kInt, kFloat, kInts };

  std::string name;
  int field = 0;  ///< Its position in the table.
  Kind kind = kInt;
  int fallback = 0;
};

struct Options {
  int type = 0;  ///< In the union BuiltinOptions.
  std::vector<Option> fields{};
};

/// None for an op that has none, or that opscope lacks.
Options options_of(std::string_view op);

/// Whether it is right for a complex64 that is held as a uint64.
bool takes_complex(std::string_view op);

/// The positions of the inputs that an op updates. It has a further output for each.
std::vector<int> variable_inputs(std::string_view op);

}  // namespace opscope::tflite
