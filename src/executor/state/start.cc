#include "executor/state/start.h"

#include <algorithm>

#include "executor/model_impl.h"
#include "formats/model_folder.h"
#include "planner/bound_stage.h"
#include "runtime/elements.h"

namespace opscope {

StateStart::StateStart(const Model& model, const GenerateOptions& options)
    : model_(model), decodes_(options.decodes) {
  if (const std::optional<Decoder> found =
          decodes_ ? find_decoder(model, options.state) : usual_decoder(model))
    decoder_ = std::make_unique<const Decoder>(*found);
  fresh_ = decodes_ ? decoder_->state : state_pairs(model, options.state);
}

void StateStart::add_shapes(std::map<std::string, Shape>& shapes,
                            const std::function<int64_t(const Dim&, std::size_t)>& size_of) const {
  const auto known_shape = [&](int input) {
    if (shapes.contains(name(input))) return shapes[name(input)];
    Shape shape;
    for (const Dim& dim : model_.inputs()[input].shape.value_or(std::vector<Dim>{}))
      shape.push_back(size_of(dim, shape.size()));
    return shape;
  };
  const auto is_whole = [](const Shape& shape) { return std::ranges::count(shape, -1) == 0; };
  const auto add = [&](int input, const Shape& shape) {
    if (is_whole(shape) && model_.inputs()[input].shape) shapes.emplace(name(input), shape);
  };
  const Shape prompt = decoder_ ? known_shape(decoder_->tokens) : Shape{};
  const bool has_prompt = prompt.size() == 2 && is_whole(prompt);
  if (decodes_ && !has_prompt) {
    throw invalid(
        "expected a prompt to decode from, found none; give -i {0}=FILE or --shape {0}=1x128",
        name(decoder_->tokens));
  }
  if (!has_prompt) {
    for (const StatePair& pair : fresh_) {
      Shape shape = known_shape(pair.input);
      if (pair.axis != kNone) shape[pair.axis] = std::max<int64_t>(shape[pair.axis], 0);
      add(pair.input, shape);
    }
    return;
  }

  const auto is_fresh = [&](int input) {
    return std::ranges::count(fresh_, input, &StatePair::input) > 0;
  };
  std::map<std::string, Shape> open;  // With -1 for a head's size that the file leaves open.
  const int64_t given_length = decoder_->past_length(model_, shapes);
  for (const StatePair& pair : decoder_->state) {
    Shape shape = known_shape(pair.input);
    if (!shape.empty() && shape[0] < 0) shape[0] = prompt[0];
    if (pair.axis != kNone && !shapes.contains(name(pair.input))) {
      // One name may stand for the prompt's length and the past's.
      const std::optional<std::vector<Dim>>& dims = model_.inputs()[pair.input].shape;
      const std::optional<std::vector<Dim>>& prompt_dims = model_.inputs()[decoder_->tokens].shape;
      const bool is_open = shape[pair.axis] < 0 ||
                           (dims && prompt_dims && (*dims)[pair.axis] == prompt_dims->back());
      if (is_open && !is_fresh(pair.input)) return;
      if (is_open) shape[pair.axis] = pair.is_settled ? 0 : given_length;
    }
    open[name(pair.input)] = shape;
  }
  const int64_t total = decoder_->past_length(model_, open) + prompt[1];
  const auto add_beside = [&](int input, Shape shape) {
    if (input == kNone) return;
    const std::vector<Dim> dims = model_.inputs()[input].shape.value_or(std::vector<Dim>{});
    const Shape known = known_shape(input);
    for (std::size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
      if (dims[axis].size >= 0 || (!decodes_ && known[axis] >= 0)) shape[axis] = known[axis];
    }
    if (dims.size() == shape.size()) add(input, shape);
  };
  add(decoder_->tokens, prompt);
  add_beside(decoder_->mask, {prompt[0], total});
  add_beside(decoder_->positions, prompt);
  add_beside(decoder_->cache_positions, {prompt[1]});
  if (!std::ranges::all_of(open, [&](const auto& entry) { return is_whole(entry.second); })) {
    open.insert(shapes.begin(), shapes.end());
    add_head_sizes(open);
  }
  for (const StatePair& pair : decoder_->state) add(pair.input, open[name(pair.input)]);
}

/// From the new keys of the first node that takes a past, which do not depend on any.
void StateStart::add_head_sizes(std::map<std::string, Shape>& shapes) const {
  const Program& program = *model_.impl().program;
  const ResolvedGraph& graph = *program.graph;
  const auto is_open = [&](ValueId id) {
    const auto found = id == kNone ? shapes.end() : shapes.find(graph.values[id].name);
    return found != shapes.end() && found->second.size() == 4 && found->second[3] < 0;
  };
  std::vector<Operand> operands;
  for (const ValueId id : program.stages[0].inputs) {
    const auto found = shapes.find(graph.values[id].name);
    const bool is_known = found != shapes.end() && std::ranges::count(found->second, -1) == 0;
    operands.push_back(
        {is_known, graph.values[id].dtype, is_known ? found->second : Shape{}, {}, {}});
  }
  const BoundStage stage(program, 0, operands);
  int64_t size = 0;
  for (auto id = graph.order.begin(); size == 0 && id != graph.order.end(); ++id) {
    const ResolvedNode& node = graph.nodes[*id];
    const auto past = std::ranges::find_if(node.inputs, is_open);
    if (past == node.inputs.end() || node.inputs.size() < 2) continue;
    const bool is_packed = node.inputs[1] == kNone;  // With the queries, and the values.
    const Operand* keys = stage.find(node.inputs[is_packed ? 0 : 1]);
    if (!keys || keys->shape.empty()) continue;
    const int64_t heads = shapes[graph.values[*past].name][1];
    const int64_t across = is_packed ? element_count({2, heads}) +
                                           element_count({node.attrs().integer_or("num_heads", 0)})
                                     : heads;
    size = keys->shape.back() / (keys->shape.size() == 4 ? 1 : std::max<int64_t>(across, 1));
  }
  if (size == 0) size = read_decoder_config(model_.impl().config).head_size;
  for (const StatePair& pair : decoder_->state) {
    if (size > 0 && is_open(graph.inputs[pair.input])) shapes[name(pair.input)][3] = size;
  }
}

void StateStart::replace_values(const TensorMap& given, TensorMap& made) const {
  for (const StatePair& pair : fresh_) {
    if (const auto found = made.find(name(pair.input)); found != made.end())
      found->second = Tensor(found->second.dtype(), found->second.shape());
  }
  for (const StoredState& own : model_.impl().file->state) {
    if (made.contains(own.input)) made[own.input] = own.start.clone();
  }
  if (!decoder_) return;
  TensorMap all = made;
  all.insert(given.begin(), given.end());
  std::map<std::string, Shape> shapes;
  for (const auto& [input, tensor] : all) shapes[input] = tensor.shape();
  const int64_t past = decoder_->past_length(model_, shapes);
  const auto fill = [&](int input, const auto& value) {
    if (input == kNone || !made.contains(name(input))) return;
    const Tensor& tensor = made[name(input)];
    for (int64_t i = 0; i < tensor.size(); ++i)
      store_element<int64_t>(tensor.dtype(), tensor.raw_data(), i, value(i));
  };
  fill(decoder_->has_past, [&](int64_t) { return past > 0; });
  fill(decoder_->cache_positions, [&](int64_t i) { return past + i; });
  const Shape& prompt = shapes[name(decoder_->tokens)];
  if (prompt.size() != 2) return;
  const Tensor mask = decoder_->mask == kNone ? Tensor() : all[name(decoder_->mask)];
  const bool has_mask = mask.shape().size() == 2 && mask.shape()[0] == prompt[0] &&
                        mask.shape()[1] >= past + prompt[1];
  if (has_mask && decodes_)
    fill(decoder_->mask, [&](int64_t i) { return i % mask.shape()[1] < past + prompt[1]; });
  if (decoder_->positions == kNone || shapes[name(decoder_->positions)] != prompt) return;
  int64_t seen = 0;  // The real tokens so far in this row, which padding does not move on.
  fill(decoder_->positions, [&](int64_t i) {
    const int64_t column = i % prompt[1];
    if (!has_mask) return past + column;
    if (column == 0) seen = 0;
    for (int64_t j = column == 0 ? 0 : past + column; j <= past + column; ++j)
      seen += load_element<double>(mask.dtype(), mask.raw_data(),
                                   i / prompt[1] * mask.shape()[1] + j) != 0
                  ? 1
                  : 0;
    return std::max<int64_t>(seen - 1, 0);
  });
}

}  // namespace opscope
