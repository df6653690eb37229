#include "graph/ops/recurrent.h"

#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

Shape state_shape(const Recurrence& r) {
  return r.batch_first ? Shape{r.batch, r.directions, r.hidden}
                       : Shape{r.directions, r.batch, r.hidden};
}

Shapes recurrent_shapes(const OpContext& op) {
  const Recurrence r(op);
  const int64_t rows = element_count({r.gates, r.hidden});
  const auto matrices = [&](int64_t depth) {
    return r.quantized ? Shape{r.directions, depth, rows} : Shape{r.directions, rows, depth};
  };
  Shapes expected{op.shape(0), matrices(r.width), matrices(r.hidden), {r.directions, 2 * rows},
                  {r.batch},   state_shape(r),    state_shape(r),     {r.directions, 3 * r.hidden}};
  while (std::ssize(expected) < op.input_count()) {  // For each direction, or for each column too.
    const bool by_column = op.rank(static_cast<int>(expected.size())) == 2;
    expected.push_back(by_column ? Shape{r.directions, rows} : Shape{r.directions});
  }
  for (int input = 0; input < op.input_count(); ++input) {
    if (op.has(input)) op.expect_shape(input, expected[input]);
  }
  Shape all = state_shape(r);
  all.insert(all.begin() + (r.batch_first ? 1 : 0), r.steps);
  return {all, state_shape(r), state_shape(r)};
}

int64_t recurrent_flops(const OpContext& op, const Shapes& /*outputs*/) {
  const Recurrence r(op);
  return 2 * r.steps * r.batch * r.directions * r.gates * r.hidden * (r.width + r.hidden);
}

}  // namespace

Recurrence::Recurrence(const OpContext& op) : batch_first(op.attrs().is_set("layout")) {
  for (const int input : {kX, kW, kR}) op.expect_rank(input, 3, 3);
  const std::string name = lower_case(op.node->op);
  quantized = name == "dynamicquantizelstm";
  gives_all_steps = !op.node->outputs.empty() && !op.node->outputs[0].empty();
  gates = name.ends_with("lstm") ? 4 : name == "gru" ? 3 : 1;
  steps = op.shape(kX)[batch_first ? 1 : 0];
  batch = op.shape(kX)[batch_first ? 0 : 1];
  width = op.shape(kX)[2];
  hidden = op.attrs().integer_or("hidden_size", op.shape(kR)[quantized ? 1 : 2]);
  const int direction = op.attrs().choice("direction", {"forward", "reverse", "bidirectional"});
  reversed = direction == 1;
  directions = direction == 2 ? 2 : 1;
}

int64_t Recurrence::checked_length(int64_t length) const {
  if (length >= 0 && length <= steps) return length;
  throw invalid("sequence length {} is out of range; expected 0 to {}", length, steps);
}

void define_recurrent_ops(OpDefs& ops) {
  const char* common =
      "activation_alpha?:floats activation_beta?:floats activations?:strings clip?:float "
      "direction:string=forward hidden_size?:int";
  const auto add = [&](const char* name, const char* more, const char* outputs, const char* attrs) {
    adder(ops, kFloats)(
        name,
        strf("X:T W:T R:T B?:T sequence_lens?:int32 initial_h?:T {} -> Y?:T Y_h?:T {}", more,
             outputs),
        strf("{} layout:int=0 {}", common, attrs), recurrent_shapes)
        .flops = recurrent_flops;
  };
  add("RNN", "", "", "");
  add("GRU", "", "", "linear_before_reset:int=0");
  add("LSTM", "initial_c?:T P?:T", "Y_c?:T", "input_forget:int=0");
  adder(ops, only(DType::kFloat32), kMicrosoftDomain)(
      "DynamicQuantizeLSTM",
      "X:T W:byte R:byte B?:T sequence_lens?:int32 initial_h?:T initial_c?:T P?:T W_scale:T "
      "W_zero_point:byte R_scale:T R_zero_point:byte -> Y?:T Y_h?:T Y_c?:T",
      strf("{} input_forget:int=0", common), recurrent_shapes)
      .flops = recurrent_flops;
}

}  // namespace opscope
