// Ops that draw random numbers.
#include "graph/ops/random.h"

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shapes multinomial_shapes(const OpContext& op) {
  op.expect_rank(0, 2, 2);
  if (op.shape(0)[1] == 0) throw invalid("expected at least one class, found none");
  return {{op.shape(0)[0], op.attrs().integer("sample_size")}};
}

DTypes multinomial_dtypes(const TypeContext& op) {
  const DType dtype = op.attrs.dtype("dtype");
  if (only(dtype) & kIndices) return {dtype};
  throw invalid("attribute 'dtype': expected int32 or int64, found {}", dtype);
}

OpDef dropout(const std::string& mask_type) {
  return {
      .name = "Dropout",
      .signature = "data:T ratio?!:float training_mode?!:bool -> output:T mask?:" + mask_type,
      .types = kFloats,
      .attrs = "ratio?:float seed?:int",
      .shapes =
          [](const OpContext& op) {
            dropped_share(op);
            return same_shape(op);
          },
      .view = reshaped_view,
      .is_view = [](const OpContext& op) { return op.output_count == 1 && dropped_share(op) == 0; },
      .flops = no_flops,
  };
}

}  // namespace

const Op& dropout_with_real_mask() {
  static const Op op = make_op(dropout("T"));
  return op;
}

double dropped_share(const OpContext& op) {
  if (!op.has(2) || op.scalar(2) == 0) return 0;
  const double ratio = op.has(1) ? op.scalar(1) : 0.5;
  if (ratio >= 0 && ratio < 1) return ratio;
  throw invalid("expected a ratio of at least 0 and less than 1, found {}", ratio);
}

void define_random_ops(OpDefs& ops) {
  const auto add = adder(ops, kAnyType);
  for (const std::string kind : {"Normal", "Uniform"}) {
    const std::string attrs = kind == "Normal" ? "seed?:float mean:float=0 scale:float=1"
                                               : "seed?:float low:float=0 high:float=1";
    add("Random" + kind + "Like", "input:any -> output:any", "dtype?:dtype " + attrs, same_shape)
        .dtypes = stated_or_first_dtype;
    add("Random" + kind, "-> output:any", "dtype:dtype=float32 " + attrs + " shape:ints",
        [](const OpContext& op) { return Shapes{op.attrs().integers("shape")}; })
        .dtypes = stated_or_first_dtype;
  }
  add("Bernoulli", "input:float -> output:any", "dtype?:dtype seed?:float", same_shape).dtypes =
      stated_or_first_dtype;
  add("Multinomial", "input:float -> output:any", "dtype:dtype=int32 seed?:float sample_size:int=1",
      multinomial_shapes)
      .dtypes = multinomial_dtypes;
  ops.push_back(dropout("bool"));
}

}  // namespace opscope
