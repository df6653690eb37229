#include "graph/ops/packed.h"

#include <bit>

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

DType checked_word_type(DType dtype) {
  if (dtype == DType::kUInt8 || dtype == DType::kUInt32) return dtype;
  throw invalid("expected words of uint8 or uint32, found {}", dtype);
}

DType packed_word_type(const AttributeReader& attrs) {
  return checked_word_type(attrs.dtype("output_type"));
}

int64_t words_for(int64_t codes, const Packing& packing, DType word) {
  return ceil_div(element_count({ceil_div(codes, packing.group), packing.width}),
                  8 * static_cast<int64_t>(size_of(word)));
}

Shapes pack_shapes(const OpContext& op) {
  Shape shape = op.shape(0);
  int64_t& size = shape[op.axis()];
  size = words_for(size, packing_of(op.attrs()), packed_word_type(op.attrs()));
  return {shape};
}

Shapes unpack_shapes(const OpContext& op) {
  op.expect_one_element(1);
  const int64_t count = element_count(op.ints(1));
  Shape shape = op.shape(0);
  const int axis = op.axis();
  shape[axis] = words_for(count, packing_of(op.attrs()), checked_word_type(op.dtype(0)));
  op.expect_shape(0, shape);
  shape[axis] = count;
  return {shape};
}

Shapes dequantized_shapes(const OpContext& op) {
  const BlockFormat& format = block_format(op.attrs());
  const Shape shape = op.attrs().integers("shape");
  if (shape.empty() || shape.back() % format.elements != 0) {
    throw invalid("attribute 'shape': expected a last size that is a multiple of {}, found {}",
                  format.elements, shape);
  }
  op.expect_shape(0, {element_count(shape) / format.elements * format.bytes});
  return {shape};
}

DTypes dequantized_dtypes(const TypeContext& op) {
  const DType dtype = op.attrs.dtype("output_dtype");
  if (is_float(dtype)) return {dtype};
  throw invalid("attribute 'output_dtype': expected a floating-point type, found {}", dtype);
}

}  // namespace

Packing packing_of(const AttributeReader& attrs) {
  if (attrs.has("bits") == attrs.has("radix") || attrs.has("radix") != attrs.has("group_size"))
    throw invalid("expected either the attribute 'bits', or both 'radix' and 'group_size'");
  const int64_t bits = attrs.integer_or("bits", 1);
  if (bits < 1 || bits > 8) throw invalid("attribute 'bits': expected 1 to 8, found {}", bits);
  const int64_t radix = attrs.integer_or("radix", int64_t{1} << bits);
  if (radix < 2 || radix > 256)
    throw invalid("attribute 'radix': expected 2 to 256, found {}", radix);
  const int64_t group = attrs.integer_or("group_size", 1);
  int64_t digits = 0;
  int64_t numbers = 1;
  for (; digits < group && numbers <= INT64_MAX / radix; ++digits) numbers *= radix;
  if (group < 1 || digits < group)
    throw invalid("attribute 'group_size': expected 1 or more within 63 bits, found {}", group);
  return {radix, group, 64 - std::countl_zero(static_cast<std::uint64_t>(numbers - 1))};
}

void define_packed_ops(OpDefs& ops) {
  const auto add = adder(ops, kIntegers);
  const std::string packing = "axis:int=-1 bits?:int radix?:int group_size?:int";
  add("Pack", "X:uint8 -> Y:any", packing + " output_type:dtype=uint8", pack_shapes).dtypes =
      [](const TypeContext& op) { return DTypes{packed_word_type(op.attrs)}; };
  add("Unpack", "X:T count!:int64 -> Y:uint8", packing, unpack_shapes);
  add("DequantizePacked", "x:uint8 -> y:any", "format:string shape:ints output_dtype:dtype=float32",
      dequantized_shapes)
      .dtypes = dequantized_dtypes;
}

}  // namespace opscope
