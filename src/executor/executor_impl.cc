#include "executor/executor_impl.h"

#include <algorithm>

#include "executor/emulation.h"
#include "executor/input_tools.h"
#include "graph/dims.h"
#include "graph/sequences.h"
#include "planner/conversions.h"
#include "runtime/log.h"

namespace opscope {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.address());
  const auto second = reinterpret_cast<std::uintptr_t>(b.address());
  return a.size() > 0 && b.size() > 0 && first < second + b.byte_size() &&
         second < first + a.byte_size();
}

void check_given(const TensorInfo& declared, const Tensor& value, std::string_view role,
                 bool in_place) {
  if (!value.defined()) {
    throw invalid("{} '{}': expected {}, found an undefined tensor", role, declared.name,
                  to_string(declared));
  }
  check_fits(declared, value.type(), role);
  if (in_place && !is_aligned(value.address(), value.dtype())) {
    throw invalid("{} '{}': expected memory aligned to {} bytes", role, declared.name,
                  size_of(value.dtype()));
  }
}

}  // namespace

Error stale_output(const std::string& name) {
  return invalid("output '{}' has no value for the current inputs and weights; call run() first",
                 name);
}

int position_in(const std::vector<TensorInfo>& list, const NameOrIndex& which,
                std::string_view role) {
  if (which.index) {
    if (*which.index >= 0 && *which.index < std::ssize(list)) return static_cast<int>(*which.index);
    throw invalid("{} {} is out of range; the model has {}", role, *which.index,
                  count_of(list.size(), role));
  }
  for (int i = 0; i < std::ssize(list); ++i) {
    if (list[i].name == which.name) return i;
  }
  std::vector<std::string> names(list.size());
  for (std::size_t i = 0; i < list.size(); ++i) names[i] = list[i].name;
  throw invalid("expected one of the model's {}s ({}), found '{}'", role, quoted_list(names),
                which.name);
}

int input_index(const Model& model, const NameOrIndex& which) {
  const ResolvedGraph& graph = model.impl().graph();
  const auto value = which.index ? graph.by_name.end() : graph.by_name.find(which.name);
  if (value != graph.by_name.end() && !graph.inputs.empty()) {
    const int index = value->second - graph.inputs[0];  // Inputs are numbered in a row.
    if (index >= 0 && index < std::ssize(model.inputs()) &&
        model.inputs()[index].name == which.name)
      return index;
  }
  return position_in(model.inputs(), which, "input");
}

GraphExecutor::Impl::Impl(const Model& model, const ExecutorOptions& options, KernelChoices choices)
    : model_(emulated(model.impl().exact ? *model.impl().exact : model, options.emulate)),
      target_(graph(), options, std::move(choices)),
      inputs_(model_.inputs().size()),
      state_(state_pairs(model_, options.state)),
      next_state_(state_.size()) {
  install(model_.impl().program);
}

void GraphExecutor::Impl::install(std::shared_ptr<const Program> program) {
  auto next = std::make_unique<Runner>(std::move(program), target_);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& value = inputs_[i].value;
    next->frame().set_input(graph().inputs[i], value.defined() ? value : absent_input(graph(), i));
  }
  for (const auto& [id, value] : extra_inputs_) next->frame().set_input(id, value);
  if (runner_ && runner_->frame().plan()) retired_ = std::move(runner_);
  runner_ = std::move(next);
  for (int i = 0; i < std::ssize(graph().outputs); ++i)
    runner_->frame().write_on(graph().outputs[i], side_of_output(i));
  inputs_checked_ = outputs_current_ = false;
}

void GraphExecutor::Impl::use_graph(std::shared_ptr<const ResolvedGraph> variant,
                                    std::map<ValueId, Tensor> extra) {
  Overlay overlay = overlay_;
  for (const auto& entry : extra) overlay.erase(entry.first);
  const std::shared_ptr<const Program>& original = model_.impl().program;
  auto program = variant == original->graph && overlay.empty()
                     ? original
                     : compile(std::move(variant), overlay);
  extra_inputs_ = std::move(extra);
  install(std::move(program));
  installed();
}

void GraphExecutor::Impl::set_input(const NameOrIndex& which, const Tensor& value, bool copy) {
  // An input with a stored value counts as a weight, but may still be set by its name.
  const std::vector<Declaration>& declared = model_.impl().file->graph.inputs;
  if (!which.index && model_.impl().file->graph.constants.contains(which.name) &&
      std::any_of(declared.begin(), declared.end(),
                  [&](const auto& each) { return each.name == which.name; })) {
    return load_params({{which.name, value}}, true);
  }
  const int index = input_index(model_, which);
  const bool is_absent = graph().values[graph().inputs[index]].kind.optional && value.defined() &&
                         value.type() == TensorType{model_.inputs()[index].dtype, absent_shape()};
  if (!is_absent) check_given(model_.inputs()[index], value, "input", !copy);
  admit(value, "input '" + model_.inputs()[index].name + "'", !copy);
  take_up_state();
  store_input(index, value, copy);
}

/// Checks a tensor that is in a GPU's memory.
void GraphExecutor::Impl::admit(const Tensor& value, const std::string& what, bool in_place) {
  const std::optional<int> number = value.device();
  if (!number) return;
  Device* device = target_.device();
  if (!device || device->index() != *number) {
    throw invalid("{}: this executor runs on {}, and the tensor is on cuda:{}", what,
                  device ? device->name() : "the CPU", *number);
  }
  if (in_place && reinterpret_cast<std::uintptr_t>(value.address()) % kLibraryAlignment != 0)
    throw invalid("{}: expected device memory aligned to {} bytes", what, kLibraryAlignment);
  if (!std::exchange(shares_device_memory_, true)) device->follow(stream_);
}

void GraphExecutor::Impl::keep_outputs_on_device(bool keep) {
  if (keep && !target_.device())
    throw invalid("expected an executor on a GPU to keep outputs there, found one on the CPU");
  outputs_on_device_ = keep;
  shares_device_memory_ |= keep;
  for (int i = 0; i < std::ssize(graph().outputs); ++i)
    runner_->frame().write_on(graph().outputs[i], side_of_output(i));
}

Side GraphExecutor::Impl::side_of_output(int index) const {
  const auto destination = destinations_.find(index);
  return destination != destinations_.end() ? side_of(destination->second)
         : outputs_on_device_               ? kDevice
                                            : kHost;
}

Tensor GraphExecutor::Impl::as_computed(const Tensor& value) const {
  const std::optional<DType>& to = graph().rounds_to;
  return to ? rounded(value, *to) : value;
}

void GraphExecutor::Impl::take_inputs(const Impl& other,
                                      const std::function<std::string(const std::string&)>& rename,
                                      bool for_next_call) {
  std::map<std::string, int> positions;
  for (int i = 0; i < std::ssize(inputs_); ++i) positions.emplace(model_.inputs()[i].name, i);
  const std::vector<Tensor> values = other.next_inputs();
  for (std::size_t from = 0; from < other.inputs_.size(); ++from) {
    const Tensor& value =
        for_next_call ? values[from] : other.target_.on(kHost, other.inputs_[from].value);
    const auto to = positions.find(rename(other.model_.inputs()[from].name));
    if (to == positions.end() || inputs_[to->second].value.defined() || !value.defined()) continue;
    const DType dtype = model_.inputs()[to->second].dtype;
    const bool converts = dtype != value.dtype() && is_float(dtype) == is_float(value.dtype());
    set_input(to->second, converts ? value.cast(dtype) : value, true);
  }
}

void GraphExecutor::Impl::take_weights(const Impl& other) {
  TensorMap params;
  for (const auto& [id, constant] : other.overlay_)
    params[graph().values[id].name] = constant->dense();
  if (!params.empty()) load_params(params, false);
}

void GraphExecutor::Impl::store_input(int index, const Tensor& given, bool copy) {
  const Tensor value = as_computed(given);
  Input& input = inputs_[index];
  const bool same_type = input.value.defined() && input.value.type() == value.type();
  if (copy) {
    if (input.borrowed || !same_type || side_of(input.value) != side_of(value))
      input = {target_.allocate_tensor(value.type(), side_of(value)), false};
    target_.copy(value, input.value);
  } else {
    for (const auto& [output, destination] : destinations_) {
      if (!overlap(value, destination)) continue;
      throw invalid("input '{}' overlaps the memory given for output '{}'; expected them apart",
                    model_.inputs()[index].name, model_.outputs()[output].name);
    }
    // An output that is fed back in place gives up its memory.
    for (const ValueId id : graph().outputs) {
      const bool computed = runner_->graph().values[id].producer != kNone;
      if (computed && overlap(value, runner_->frame().held(id)))
        runner_->frame().set_storage(id, {});
    }
    input = {value, true};
  }
  runner_->frame().set_input(graph().inputs[index], input.value);
  inputs_checked_ &= same_type;
  outputs_current_ = false;
  changed({graph().inputs[index]});
}

Tensor GraphExecutor::Impl::input(const NameOrIndex& which) const {
  const int index = input_index(model_, which);
  const Tensor value = has_next_state_ ? next_inputs()[index] : inputs_[index].value;
  if (!value.defined()) throw invalid("input '{}' is not set", model_.inputs()[index].name);
  return target_.on(kHost, value).clone();
}

int GraphExecutor::Impl::output_index(const NameOrIndex& which) const {
  return position_in(model_.outputs(), which, "output");
}

void GraphExecutor::Impl::bind_output(const NameOrIndex& which, const Tensor& destination) {
  const int index = output_index(which);
  const TensorInfo& info = model_.outputs()[index];
  if (destination.defined()) {
    check_given({info.name, info.dtype}, destination, "output", true);
    admit(destination, "output '" + info.name + "'", true);
    bool shared = false;
    for (const Input& input : inputs_) shared |= overlap(destination, input.value);
    for (const auto& other : destinations_)
      shared |= other.first != index && overlap(destination, other.second);
    if (shared) {
      throw invalid("output '{}': expected memory of its own, found an input's or another output's",
                    info.name);
    }
    destinations_[index] = destination;
  } else {
    destinations_.erase(index);
  }
  const ValueId id = graph().outputs[index];
  runner_->frame().write_on(id, side_of_output(index));
  if (runner_->graph().values[id].producer != kNone) runner_->frame().set_storage(id, {});
  outputs_current_ = false;
  running(false);
}

void GraphExecutor::Impl::load_params(const TensorMap& params, bool copy) {
  std::vector<TensorInfo> known = model_.weights();
  known.insert(known.end(), model_.inputs().begin(), model_.inputs().end());
  check_params(params, known);

  Overlay overlay = overlay_;
  std::vector<ValueId> ids;
  for (const auto& [name, tensor] : params) {
    const ValueId id = graph().by_name.at(name);
    if (!graph().constants.contains(id)) continue;
    overlay[id] = make_constant(as_computed(copy ? tensor.clone() : tensor));
    ids.push_back(id);
  }
  if (!ids.empty()) {
    std::swap(overlay, overlay_);
    try {
      use_graph(runner_->program().graph, extra_inputs_);
    } catch (...) {
      overlay_ = std::move(overlay);
      throw;
    }
    changed(ids);
  }
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const auto given = params.find(model_.inputs()[i].name);
    if (given == params.end()) continue;
    take_up_state();
    store_input(i, given->second, true);
  }
}

void GraphExecutor::Impl::check_inputs(const std::vector<bool>& needed) const {
  DimBindings bindings;
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const TensorInfo& info = model_.inputs()[i];
    if (!needed[graph().inputs[i]]) continue;
    if (inputs_[i].value.defined()) {
      bindings.bind(info, inputs_[i].value.shape());
    } else if (!absent_input(graph(), i).defined()) {
      missing.push_back(strf("'{}' {}", info.name, to_string(info)));
    }
  }
  if (!missing.empty())
    throw invalid("expected a value for input {}, found none", join(missing, ", "));
  for (const auto& [symbol, sentence] : bindings.disagreements()) {
    if (unequal_dims_.insert(symbol).second)
      log_at(LogLevel::kWarn, "{}; each tensor keeps the shape that it has", sentence);
  }
}

void GraphExecutor::Impl::check_inputs() {
  if (inputs_checked_) return;
  start_state();
  std::vector<bool> needed(runner_->graph().values.size());
  for (const Stage& stage : runner_->program().stages) {
    for (const ValueId id : stage.inputs) needed[id] = true;
  }
  for (const ValueId id : graph().outputs) needed[id] = true;
  check_inputs(needed);
  inputs_checked_ = true;
}

void GraphExecutor::Impl::run(RunContext context) {
  check_inputs();
  outputs_current_ = false;
  running(false);
  for (const auto& [index, destination] : destinations_) {
    const ValueId id = graph().outputs[index];
    const Tensor& held = runner_->frame().held(id);
    const bool is_there =
        held.address() == destination.address() && held.type() == destination.type();
    if (runner_->graph().values[id].producer != kNone && !is_there)
      runner_->frame().set_storage(id, destination);
  }
  runner_->run(context);
  retired_.reset();
  deliver_outputs();
  outputs_current_ = true;
  running(true);
}

void GraphExecutor::Impl::advance() {
  take_up_state();
  run({});
  for (std::size_t i = 0; i < state_.size(); ++i)
    carry_state(model_, state_[i], runner_->frame().output(state_[i].output), next_state_[i]);
  has_next_state_ = !state_.empty();
}

void GraphExecutor::Impl::take_up_state() {
  if (!std::exchange(has_next_state_, false)) return;
  for (std::size_t i = 0; i < state_.size(); ++i)
    store_input(state_[i].input, next_state_[i], true);
}

void GraphExecutor::Impl::start_state() {
  std::vector<int> unset;
  for (const StatePair& pair : state_) {
    if (!inputs_[pair.input].value.defined()) unset.push_back(pair.input);
  }
  if (unset.empty()) return;
  std::vector<Tensor> inputs = next_inputs();
  complete_inputs(model_, unset, {.state = target_.options().state}, inputs);
  for (const int input : unset) store_input(input, inputs[input], true);
}

void GraphExecutor::Impl::reset_state() {
  has_next_state_ = inputs_checked_ = outputs_current_ = false;
  for (const StatePair& pair : state_) {
    inputs_[pair.input] = {};
    runner_->frame().set_input(graph().inputs[pair.input], {});
    changed({graph().inputs[pair.input]});
  }
}

std::vector<Tensor> GraphExecutor::Impl::next_inputs() const {
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const Input& input : inputs_) inputs.push_back(target_.on(kHost, input.value));
  for (std::size_t i = 0; has_next_state_ && i < state_.size(); ++i)
    inputs[state_[i].input] = next_state_[i];
  return inputs;
}

// Most outputs are written where they belong. One that is an input, a constant or made by its
// kernel is copied there.
void GraphExecutor::Impl::deliver_outputs() {
  for (const auto& [index, destination] : destinations_) {
    const ValueId id = graph().outputs[index];
    const Tensor& held = runner_->frame().held(id);
    if (runner_->frame().is_fresh(id) && held.address() == destination.address() &&
        held.type() == destination.type())
      continue;
    const Tensor result = runner_->frame().output(index);
    if (result.type() != destination.type()) {
      throw invalid("output '{}': expected memory for {}, found {}", model_.outputs()[index].name,
                    result.type(), destination.type());
    }
    target_.copy(result, destination);
  }
}

Tensor GraphExecutor::Impl::output_in_place(int index) {
  const Side side = side_of_output(index);
  const ValueId id = graph().outputs[index];
  const Frame& frame = runner_->frame();
  if (outputs_current_ && side == kDevice && frame.is_fresh(id))
    return target_.on(side, frame.held(id));
  return target_.on(side, output(index));
}

Tensor GraphExecutor::Impl::output(int index) {
  if (outputs_current_) return runner_->frame().output(index);
  throw stale_output(model_.outputs()[index].name);
}

}  // namespace opscope
