// The numbers and orders are those of LiteRT's schema.fbs.
#include "graph/ops/tflite/builtins.h"

#include <algorithm>
#include <array>

#include "runtime/text.h"

namespace opscope::tflite {
namespace {

const std::vector<std::string_view>& builtin_names() {
  static const std::vector<std::string_view> names = split(
      "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
      "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
      "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU "
      "RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH "
      "CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD "
      "UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN "
      "SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN "
      "EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM "
      "ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN "
      "TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE "
      "POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND "
      "LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD "
      "RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V "
      "UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG "
      "QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 "
      "NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL "
      "PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL "
      "COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
      "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS "
      "RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE "
      "RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
      "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC "
      "STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE "
      "STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION "
      "STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND "
      "STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM "
      "STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT "
      "STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE "
      "STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD "
      "STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT "
      "STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR "
      "REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE",
      ' ');
  return names;
}

struct OptionsRow {
  int type;
  std::string_view ops;
  std::string_view fields;  ///< "name:kind=default", by default an int of 0. A "-" is not read.
};

constexpr auto kOptionsRows = std::to_array<OptionsRow>({
    {1, "CONV_2D",
     "padding:byte stride_w stride_h activation:byte dilation_w=1 dilation_h=1 bias_type:byte"},
    {2, "DEPTHWISE_CONV_2D",
     "padding:byte stride_w stride_h depth_multiplier activation:byte dilation_w=1 dilation_h=1"},
    {5, "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
     "padding:byte stride_w stride_h filter_w filter_h activation:byte"},
    {6, "SVDF", "rank activation:byte asymmetric_inputs:byte"},
    {7, "RNN", "activation:byte asymmetric_inputs:byte"},
    {8, "FULLY_CONNECTED",
     "activation:byte weights_format:byte keep_dims:byte asymmetric_inputs:byte bias_type:byte"},
    {9, "SOFTMAX", "beta:float"},
    {10, "CONCATENATION", "axis activation:byte"},
    {11, "ADD", "activation:byte pot_scale:byte=1"},
    {13, "LOCAL_RESPONSE_NORMALIZATION", "radius bias:float alpha:float beta:float"},
    {14, "LSTM",
     "activation:byte cell_clip:float projection_clip:float kernel_type:byte "
     "asymmetric_inputs:byte"},
    {15, "RESIZE_BILINEAR", "- - align_corners:byte half_pixel_centers:byte"},
    {17, "RESHAPE", "new_shape:ints"},
    {19, "SPACE_TO_DEPTH", "block_size"},
    {21, "MUL", "activation:byte"},
    {23, "GATHER", "axis batch_dims"},
    {27, "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", "keep_dims:byte"},
    {28, "SUB", "activation:byte pot_scale:byte=1"},
    {29, "DIV", "activation:byte"},
    {30, "SQUEEZE", "axes:ints"},
    {31, "UNIDIRECTIONAL_SEQUENCE_RNN", "time_major:byte activation:byte asymmetric_inputs:byte"},
    {32, "STRIDED_SLICE",
     "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:byte"},
    {35, "SPLIT", "count"},
    {40, "ARG_MAX", "index_type:byte"},
    {49, "TRANSPOSE_CONV", "padding:byte stride_w stride_h activation:byte bias_type:byte"},
    {55, "SHAPE", "index_type:byte"},
    {57, "ARG_MIN", "index_type:byte"},
    {59, "PACK", "count axis"},
    {61, "ONE_HOT", "axis"},
    {64, "UNPACK", "count axis"},
    {71, "UNIDIRECTIONAL_SEQUENCE_LSTM",
     "activation:byte cell_clip:float projection_clip:float time_major:byte "
     "asymmetric_inputs:byte"},
    {74, "RESIZE_NEAREST_NEIGHBOR", "align_corners:byte half_pixel_centers:byte"},
    {75, "LEAKY_RELU", "alpha:float"},
    {77, "MIRROR_PAD", "symmetric:byte"},
    {79, "SPLIT_V", "count"},
    {87, "REVERSE_SEQUENCE", "time_axis batch_axis"},
    {94, "DEPTH_TO_SPACE", "block_size"},
    {101, "BATCH_MATMUL", "adj_x:byte adj_y:byte asymmetric_inputs:byte"},
    {102, "CUMSUM", "exclusive:byte reverse:byte"},
    {106, "CONV_3D",
     "padding:byte stride_d stride_w stride_h activation:byte dilation_d=1 dilation_w=1 "
     "dilation_h=1"},
    {116, "GELU", "approximate:byte"},
});

}  // namespace

std::string_view builtin_name(int code) {
  return code >= 0 && code < std::ssize(builtin_names()) ? builtin_names()[code] : "";
}

int builtin_code(std::string_view name) {
  return static_cast<int>(std::ranges::find(builtin_names(), name) - builtin_names().begin());
}

Options options_of(std::string_view op) {
  const auto* row = std::ranges::find_if(kOptionsRows, [&](const OptionsRow& each) {
    return each.ops.find(op) != std::string_view::npos &&
           std::ranges::count(split(each.ops, ' '), op) > 0;
  });
  if (row == kOptionsRows.end()) return {};
  Options options{row->type};
  int field = 0;
  for (const std::string_view word : split(row->fields, ' ')) {
    const auto has = [&](std::string_view part) {
      return word.find(part) != std::string_view::npos;
    };
    const Option::Kind kind = has(":byte")    ? Option::kByte
                              : has(":float") ? Option::kFloat
                              : has(":ints")  ? Option::kInts
                                              : Option::kInt;
    if (word != "-") {
      options.fields.push_back(
          {std::string(word.substr(0, word.find_first_of(":="))), field, kind, has("=1") ? 1 : 0});
    }
    ++field;
  }
  return options;
}

bool takes_complex(std::string_view op) {
  return std::ranges::count(split("RFFT2D COMPLEX_ABS REAL IMAG RESHAPE SQUEEZE EXPAND_DIMS SHAPE "
                                  "TRANSPOSE SLICE STRIDED_SLICE CONCATENATION",
                                  ' '),
                            op) > 0;
}

std::vector<int> variable_inputs(std::string_view op) {
  if (op == "RNN" || op == "UNIDIRECTIONAL_SEQUENCE_RNN") return {4};
  if (op == "SVDF") return {4};
  if (op == "LSTM" || op == "UNIDIRECTIONAL_SEQUENCE_LSTM") return {18, 19};
  return {};
}

}  // namespace opscope::tflite
