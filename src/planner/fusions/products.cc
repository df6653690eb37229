// What follows a convolution or a matrix product, done while its result is still in registers.
#include "kernels/batch_norm.h"
#include "kernels/elementwise.h"
#include "planner/fusions/matcher.h"

namespace opscope {
namespace {

class Epilogue {
 public:
  Epilogue(Matcher& matcher, Group& group, Chain chain, bool is_conv)
      : m_(matcher),
        stage_(matcher.stage()),
        group_(group),
        chain_(std::move(chain)),
        is_conv_(is_conv),
        shape_(stage_[chain_.value].shape) {}

  Chain grow() && {
    if (!is_conv_ && !has_plain_bias()) return {};
    attempt("bias", &Epilogue::take_bias);
    if (group_.op == fused::kConv) attempt("batch_norm", &Epilogue::take_batch_norm);
    attempt("residual", &Epilogue::take_residual);
    attempt("activation", &Epilogue::take_activation);
    return std::move(chain_);
  }

 private:
  /// A matrix product's rows stay rows under a Reshape, so a part may lie beyond one.
  void attempt(std::string_view fusion, Chain (Epilogue::*take)(const Chain&)) {
    if (!m_.enabled(fusion)) return;
    Chain longer = (this->*take)(chain_);
    if (!longer && !is_conv_) {
      if (const Chain reshaped = m_.then(chain_, "Reshape")) longer = (this->*take)(reshaped);
    }
    if (longer) chain_ = std::move(longer);
  }

  /// Whether an operand, broadcast to `shape`, holds one value for each of the product's channels.
  bool is_per_channel(const Shape& operand, const Shape& shape) const {
    const bool one_column = stage_[group_.inputs[1]].shape.size() == 1;
    const int64_t channels = is_conv_ ? shape_[1] : one_column ? 1 : shape_.back();
    const int from_end = is_conv_ ? rank_of(shape) - 1 : 1;
    return rank_of(operand) >= from_end && operand[rank_of(operand) - from_end] == channels &&
           element_count(operand) == channels;
  }

  bool has_plain_bias() const {
    const ValueId bias = group_.inputs[fused::kBias];
    return m_.node(group_.main).source->attrs.real("beta", 1) == 1 &&
           (bias == kNone || is_per_channel(stage_[bias].shape, shape_));
  }

  Chain take_bias(const Chain& from) {
    const NodeId add = m_.sole_reader(from);
    const ValueId bias = m_.operand_beside(add, "Add", from.value);
    if (bias == kNone || group_.inputs[fused::kBias] != kNone || !stage_[bias].constant ||
        !is_per_channel(stage_[bias].shape, stage_[from.value].shape)) {
      return {};
    }
    const Tensor values = stage_[bias].constant->dense();
    group_.inputs[fused::kBias] = stage_.add_constant(make_constant(
        Tensor::borrow(values.dtype(), {values.size()}, values.raw_data(), values.owner())));
    return m_.extend(from, add);
  }

  Chain take_batch_norm(const Chain& from) {
    Chain longer = m_.then(from, "BatchNormalization");
    const ValueId bias = group_.inputs[fused::kBias];
    if (!longer || !stage_[group_.inputs[1]].constant ||
        (bias != kNone && !stage_[bias].constant)) {
      return {};
    }
    const std::optional<ChannelAffine> affine = batch_norm_affine(
        stage_.context(longer.nodes.back()), bias == kNone ? nullptr : stage_[bias].constant);
    if (!affine) return {};
    group_.inputs[fused::kScale] = stage_.add_constant(affine->scale);
    group_.inputs[fused::kBias] = stage_.add_constant(affine->shift);
    return longer;
  }

  Chain take_residual(const Chain& from) {
    const NodeId add = m_.sole_reader(from);
    ValueId residual = m_.operand_beside(add, "Add", from.value);
    if (residual == kNone) residual = m_.operand_beside(add, "Sum", from.value);
    if (residual == kNone || stage_[residual].shape != stage_[from.value].shape) return {};
    group_.inputs[fused::kResidual] = residual;
    return m_.extend(from, add);
  }

  Chain take_activation(const Chain& from) {
    if (const NodeId next = m_.sole_reader(from); next != kNone) {
      const std::optional<Unary> function = unary_of(m_.node(next).op->name, stage_.context(next));
      if (!function || m_.node(next).inputs[0] != from.value) return {};
      group_.activation = *function;
      return m_.extend(from, next);
    }
    constexpr std::size_t kMostReadings = 5;  // By GELU with its cube as two products.
    const std::vector<NodeId>& readers = stage_.readers(from.value);
    if (readers.size() > kMostReadings) return {};
    for (const NodeId first : readers) {
      const std::optional<Activation> found = match_split_activation_of(m_, from.value, first);
      if (!found || !m_.only_readers(from.value, found->chain.nodes)) continue;
      group_.activation = found->function;
      Chain longer = from;
      for (const NodeId id : found->chain.nodes) longer = m_.extend(std::move(longer), id);
      return longer;
    }
    return {};
  }

  Matcher& m_;
  BoundStage& stage_;
  Group& group_;
  Chain chain_;
  bool is_conv_;
  Shape shape_;
};

}  // namespace

Chain take_epilogue(Matcher& matcher, Group& group, Chain chain, bool is_conv) {
  return Epilogue(matcher, group, std::move(chain), is_conv).grow();
}

std::optional<Group> match_product(Matcher& matcher, NodeId id) {
  if (!matcher.is(id, "Conv") && !matcher.is(id, "MatMul") && !matcher.is(id, "Gemm")) {
    return std::nullopt;
  }
  if (matcher.stage()[matcher.node(id).outputs[0]].dtype != DType::kFloat32) return std::nullopt;
  Group group = Group::of(matcher.stage().graph(), id);
  const bool is_conv = group.op == "Conv";
  group.op = is_conv ? fused::kConv : fused::kMatMul;
  group.inputs.resize(fused::kConvInputs, kNone);
  const Chain chain = take_epilogue(matcher, group, matcher.extend({}, id), is_conv);
  if (chain.nodes.size() < 2) return std::nullopt;
  group.nodes = chain.nodes;
  group.outputs = {chain.value};
  return group;
}

}  // namespace opscope
