#include "executor/state/roles.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "executor/model_impl.h"
#include "formats/model_folder.h"
#include "graph/dims.h"
#include "graph/ops/decoders.h"

namespace opscope {
namespace {

using Infos = std::vector<TensorInfo>;

std::vector<std::string> names_of(const Infos& list) {
  std::vector<std::string> names;
  for (const TensorInfo& each : list) names.push_back(each.name);
  return names;
}

int index_named(const Infos& list, const std::string& name) {
  const auto found = std::ranges::find(list, name, &TensorInfo::name);
  return found == list.end() ? kNone : static_cast<int>(found - list.begin());
}

/// Adds the inputs that one pattern pairs with outputs. Returns the first output that it lacks.
std::string add_pairs(const Model& model, const std::string& from, const std::string& to,
                      std::map<int, int>& pairs) {
  std::string lacking;
  for (int input = 0; const TensorInfo& info : model.inputs()) {
    const std::optional<std::string> name =
        info.name == from ? to : through_star(info.name, from, to);
    const int output = name ? index_named(model.outputs(), *name) : kNone;
    if (output != kNone) pairs.emplace(input, output);
    if (name && output == kNone && lacking.empty()) lacking = *name;
    ++input;
  }
  return lacking;
}

std::map<int, int> stated_pairs(const Model& model, const StatePatterns& patterns) {
  std::map<int, int> pairs;
  for (const auto& pattern : patterns) {
    within(strf("state '{}={}'", pattern.first, pattern.second), [&] {
      const auto& [from, to] = pattern;
      const auto stars = std::ranges::count(from, '*');
      if (stars > 1 || stars != std::ranges::count(to, '*'))
        throw invalid("expected one * on each side, or none");
      std::map<int, int> own;
      // An encoder's keys match a decoder's pattern too, and have no output once they are known.
      const std::string lacking = add_pairs(model, from, to, own);
      if (!lacking.empty() && (own.empty() || lacking.find("encoder") == std::string::npos)) {
        throw invalid("expected one of the model's outputs ({}), found '{}'",
                      quoted_list(names_of(model.outputs())), lacking);
      }
      if (own.empty()) {
        throw invalid("expected one of the model's inputs ({}), found '{}'",
                      quoted_list(names_of(model.inputs())), from);
      }
      for (const auto& [input, output] : own) {
        if (const int first = pairs.emplace(input, output).first->second; first != output) {
          throw invalid("expected one output for input '{}', found '{}' and '{}'",
                        model.inputs()[input].name, model.outputs()[first].name,
                        model.outputs()[output].name);
        }
      }
    });
  }
  for (const StoredState& own : model.impl().file->state)
    pairs.emplace(index_named(model.inputs(), own.input), index_named(model.outputs(), own.output));
  return pairs;
}

/// A symbolic axis that is not the batch's. Of several, one that the output names otherwise.
int length_axis(const TensorInfo& input, const TensorInfo& output,
                const std::function<bool(int axis, const Dim&)>& is_batch) {
  int found = kNone;
  for (int axis = 0; input.shape && axis < std::ssize(*input.shape); ++axis) {
    const Dim& dim = (*input.shape)[axis];
    if (dim.size >= 0 || is_batch(axis, dim)) continue;
    const bool stays =
        output.shape && axis < std::ssize(*output.shape) && (*output.shape)[axis] == dim;
    if (!stays) return axis;
    if (found == kNone) found = axis;
  }
  return found;
}

std::vector<StatePair> described(const Model& model, const std::map<int, int>& pairs,
                                 const std::function<bool(int, const Dim&)>& is_batch) {
  std::vector<StatePair> state;
  for (const auto& [input, output] : pairs) {
    const TensorInfo& in = model.inputs()[input];
    const TensorInfo& out = model.outputs()[output];
    if (in.dtype != out.dtype) {
      throw invalid("state '{}': expected an output of {}, found '{}' {}", in.name, in.dtype,
                    out.name, to_string(out));
    }
    state.push_back({input, output, length_axis(in, out, is_batch)});
  }
  return state;
}

bool has_word(const std::string& name, std::string_view word) {
  return lower_case(name).find(word) != std::string::npos;
}

Decoder decoder_with(const Model& model, std::map<int, int> pairs, const DecoderConfig& config) {
  for (const auto& [from, to] : config.state) add_pairs(model, from, to, pairs);
  add_pairs(model, "past_key_values*", "present*", pairs);
  add_pairs(model, "past*", "present*", pairs);
  const Infos& inputs = model.inputs();
  const auto by_role = [&](const Infos& list, const std::string& role) {
    const auto own = config.names.find(role);
    for (const std::string& name :
         {own == config.names.end() ? "" : own->second, "decoder_" + role, role}) {
      if (const int index = index_named(list, name); index != kNone) return index;
    }
    return kNone;
  };
  const auto find_input = [&](const std::string& role, const auto& suits) {
    int found = by_role(inputs, role);
    for (int i = 0; found == kNone && i < std::ssize(inputs); ++i) {
      if (!pairs.contains(i) && !has_word(inputs[i].name, "encoder") && suits(inputs[i])) found = i;
    }
    return found;
  };
  const auto named = [](std::string_view word) {
    return [word](const TensorInfo& input) { return has_word(input.name, word); };
  };
  Decoder decoder;
  decoder.cache_positions = find_input("cache_position", named("cache_position"));
  decoder.has_past = by_role(inputs, "use_cache_branch");
  decoder.mask = find_input("attention_mask", named("mask"));
  decoder.positions = find_input("position_ids", [&](const TensorInfo& input) {
    return named("position")(input) && !named("cache")(input) && !is_float(input.dtype);
  });
  decoder.tokens = find_input("input_ids", [&](const TensorInfo& input) {
    return (only(input.dtype) & kIndices) && !named("mask")(input) && !named("position")(input) &&
           !named("type")(input) && (!input.shape || input.shape->size() == 2);
  });
  decoder.logits = by_role(model.outputs(), "logits");
  for (int i = 0; decoder.logits == kNone && i < std::ssize(model.outputs()); ++i) {
    const auto is_it = [&](const auto& pair) { return pair.second == i; };
    if (is_float(model.outputs()[i].dtype) && std::ranges::none_of(pairs, is_it))
      decoder.logits = i;
  }
  if (decoder.tokens == kNone)
    return {described(model, pairs, [](int, const Dim&) { return true; })};
  const std::optional<std::vector<Dim>>& prompt = inputs[decoder.tokens].shape;
  const std::string batch = prompt && !prompt->empty() ? (*prompt)[0].symbol : "";
  decoder.state = described(model, pairs, [&](int axis, const Dim& dim) {
    return axis == 0 || (!batch.empty() && dim.symbol == batch);
  });
  for (StatePair& pair : decoder.state)
    pair.is_settled = decoder.has_past != kNone && has_word(inputs[pair.input].name, "encoder");
  decoder.pads_on_the_right = std::ranges::any_of(
      model.impl().graph().nodes,
      [](const ResolvedNode& node) { return node.op->name == "GroupQueryAttention"; });
  return decoder;
}

}  // namespace

std::vector<StatePair> state_pairs(const Model& model, const StatePatterns& patterns) {
  const std::map<int, int> pairs = stated_pairs(model, patterns);
  std::set<std::string> shared;
  for (int input = 0; !pairs.empty() && input < std::ssize(model.inputs()); ++input) {
    if (pairs.contains(input)) continue;
    for (const Dim& dim : model.inputs()[input].shape.value_or(std::vector<Dim>{}))
      shared.insert(dim.symbol);
  }
  shared.erase("");
  return described(model, pairs, [&](int, const Dim& dim) { return shared.contains(dim.symbol); });
}

void carry_state(const Model& model, const StatePair& pair, const Tensor& output, Tensor& next) {
  if (next.defined() && next.type() == output.type()) {
    std::memmove(next.raw_data(), output.raw_data(), output.byte_size());
    return;
  }
  within(strf("output '{}' cannot be the next state", model.outputs()[pair.output].name),
         [&] { check_fits(model.inputs()[pair.input], output.type(), "input"); });
  next = output.clone();
}

int64_t Decoder::past_length(const Model& model, const std::map<std::string, Shape>& shapes) const {
  const std::string* first = nullptr;
  int64_t length = 0;
  for (const StatePair& pair : state) {
    const auto given = shapes.find(model.inputs()[pair.input].name);
    if (pair.axis == kNone || pair.is_settled || given == shapes.end()) continue;
    if (first && given->second[pair.axis] != length) {
      throw invalid("state '{}' has the shape {}; expected a length of {}, as '{}' has",
                    given->first, given->second, length, *first);
    }
    first = &given->first;
    length = given->second[pair.axis];
  }
  return length;
}

Decoder find_decoder(const Model& model, const StatePatterns& patterns) {
  Decoder decoder =
      decoder_with(model, stated_pairs(model, patterns), read_decoder_config(model.impl().config));
  if (decoder.state.empty()) {
    throw invalid(
        "the model has no state to decode with: expected inputs such as 'past_key_values.0.key', "
        "with "
        "outputs such as 'present.0.key', found {} and {}. Export it with its cache, or pair other "
        "names by --state IN=OUT",
        quoted_list(names_of(model.inputs()), 4), quoted_list(names_of(model.outputs()), 4));
  }
  if (decoder.tokens == kNone || decoder.logits == kNone) {
    throw invalid(
        "decoding needs tokens in and logits out: expected such names as 'input_ids' and 'logits', "
        "found {} and {}. --calls runs any model with state",
        quoted_list(names_of(model.inputs()), 4), quoted_list(names_of(model.outputs()), 4));
  }
  for (const int input : {decoder.tokens, decoder.mask, decoder.positions}) {
    if (input == kNone) continue;
    if (const auto& dims = model.inputs()[input].shape; !dims || dims->size() == 2) continue;
    throw unsupported("decoding needs input '{}' as [batch, tokens], found {}",
                      model.inputs()[input].name, to_string(model.inputs()[input]));
  }
  return decoder;
}

std::optional<Decoder> usual_decoder(const Model& model) try {
  if (std::ranges::none_of(model.inputs(),
                           [](const TensorInfo& input) { return input.name.starts_with("past"); }))
    return std::nullopt;
  return find_decoder(model, {});
} catch (const Error&) {
  return std::nullopt;
}

int64_t most_positions(const Model& model, const Decoder& decoder) {
  const Program& program = *model.impl().program;
  const ResolvedGraph& graph = *program.graph;
  int64_t most = read_decoder_config(model.impl().config).positions;
  const auto limit = [&](int64_t size) { most = most > 0 ? std::min(most, size) : size; };
  const auto limit_by_rows = [&](const ResolvedNode& node, std::size_t input) {
    if (input >= node.inputs.size() || node.inputs[input] == kNone) return;
    if (const Constant& table = program.constants[node.inputs[input]];
        table && table->shape.size() == 2)
      limit(table->shape[0]);
  };
  std::set<ValueId> positions;  // And views of them.
  if (decoder.positions != kNone) positions.insert(graph.inputs[decoder.positions]);
  for (const NodeId id : graph.order) {
    const ResolvedNode& node = graph.nodes[id];
    const std::string op = node.op->qualified_name();
    if (op == "com.microsoft.GroupQueryAttention") limit_by_rows(node, GroupedAttention::kCos);
    if (op == "com.microsoft.RotaryEmbedding") limit_by_rows(node, 2);
    if (op == "RotaryEmbedding") limit_by_rows(node, 1);
    if (op == "Gather" && positions.contains(node.inputs[1]) && node.attrs().integer("axis") == 0)
      limit_by_rows(node, 0);
    if (node.op->view && positions.contains(node.inputs[0])) positions.insert(node.outputs[0]);
  }
  if (decoder.mask != kNone) {
    const std::optional<std::vector<Dim>>& mask = model.inputs()[decoder.mask].shape;
    if (mask && mask->back().size > 0) limit(mask->back().size);
  }
  return most;
}

}  // namespace opscope
