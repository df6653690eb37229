#include "planner/composite.h"

#include <cstring>
#include <set>

#include "graph/composite.h"
#include "planner/plan.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

struct Inner {
  std::shared_ptr<const Program> program;
  std::map<ValueId, int> inputs;  ///< To the positions of the node's own.
};

Inner compile_inner(const KernelRequest& request) {
  Composite c(request);
  const Parts results = request.resolved->op->expand(c);
  std::vector<std::string> outputs;
  outputs.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back(c("Identity", {c.cast(results[i], request.outputs[i].dtype)}).name);
  auto file = std::make_shared<GraphFile>(GraphFile{c.graph(), {}, {{"", kPartsOpset}}});
  file->graph.outputs = std::move(outputs);
  const std::shared_ptr<const ResolvedGraph> graph = resolve(file);
  Inner inner;
  Overlay constants;
  for (std::size_t i = 0; i < graph->inputs.size(); ++i) {
    const int position = c.input_positions()[i];
    inner.inputs[graph->inputs[i]] = position;
    if (const Constant& value = request.inputs[position].constant)
      constants[graph->inputs[i]] = value;
  }
  inner.program = compile(graph, constants);
  return inner;
}

/// A plan whose arena and scratch memory are the outer step's scratch memory.
class InnerPlan {
 public:
  InnerPlan(const KernelRequest& request, const Target& target) : inner_(compile_inner(request)) {
    const Program& program = *inner_.program;
    if (program.stages.size() > 1)
      throw internal_error("a composite op has a shape that depends on values");
    std::vector<Operand> key;
    for (const ValueId id : program.stages[0].inputs)
      key.push_back(request.inputs[inner_.inputs.at(id)]);
    plan_ = make_plan(program, 0, std::move(key), target);
    const std::vector<ValueId>& outputs = program.graph->outputs;
    const auto output_of = [&](ValueId id) {
      return static_cast<int>(std::find(outputs.begin(), outputs.end(), id) - outputs.begin());
    };
    for (const ValueId id : outputs) {
      if (program.constants[id])
        constant_outputs_.emplace_back(output_of(id), program.constants[id]->dense());
    }
    for (const auto& [id, value] : plan_.constant_outputs)
      constant_outputs_.emplace_back(output_of(id), value->dense());
    for (Step& step : plan_.steps) {
      step.first_pointer = static_cast<int>(places_.size());
      for (const std::vector<int>* slots : {&step.inputs, &step.outputs}) {
        for (const int slot : *slots) places_.push_back(place_of(slot, output_of));
      }
    }
    scratch_at_ = round_up(static_cast<int64_t>(plan_.arena_bytes[kHost]), kHostAlignment);
    pointers_at_ =
        scratch_at_ + round_up(static_cast<int64_t>(plan_.scratch_bytes[kHost]), kHostAlignment);
  }

  std::size_t scratch_bytes() const { return pointers_at_ + places_.size() * sizeof(void*); }

  std::string kernels() const {
    std::set<std::string> names;
    for (const Step& step : plan_.steps) {
      if (step.op != "Copy") names.insert(step.kernel.substr(0, step.kernel.find('/')));
    }
    return join({names.begin(), names.end()}, "+");
  }

  void run(const KernelArgs& args) const {
    auto** pointers = reinterpret_cast<void**>(args.scratch + pointers_at_);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Place& place = places_[i];
      const void* base = place.kind == Place::kArena    ? args.scratch
                         : place.kind == Place::kInput  ? args.inputs[place.index]
                         : place.kind == Place::kOutput ? args.outputs[place.index]
                                                        : place.fixed;
      pointers[i] = static_cast<std::byte*>(const_cast<void*>(base)) + place.offset;
    }
    for (const Step& step : plan_.steps) {
      void** inputs = pointers + step.first_pointer;
      step.run({inputs, inputs + step.inputs.size(), args.scratch + scratch_at_, args.replay});
    }
    for (const auto& [index, value] : constant_outputs_)
      std::memcpy(args.outputs[index], value.raw_data(), value.byte_size());
  }

 private:
  struct Place {
    enum Kind : std::uint8_t { kFixed, kArena, kInput, kOutput };
    Kind kind = kFixed;
    int64_t offset = 0;
    int index = 0;
    const void* fixed = nullptr;
  };

  template <class OutputOf>
  Place place_of(int index, const OutputOf& output_of) const {
    if (index == kNone || plan_.slots[index].buffer == kNone) return {};
    const int64_t offset = plan_.slots[index].offset;
    const Buffer& buffer = plan_.buffers[plan_.slots[index].buffer];
    if (buffer.kind == Buffer::kConstant) return {Place::kFixed, offset, 0, buffer.data.get()};
    if (buffer.kind == Buffer::kArena)
      return {Place::kArena, offset + static_cast<int64_t>(buffer.offset)};
    if (inner_.inputs.contains(buffer.value))
      return {Place::kInput, offset, inner_.inputs.at(buffer.value)};
    return {Place::kOutput, offset, output_of(buffer.value)};
  }

  Inner inner_;
  Plan plan_;
  std::vector<Place> places_;
  std::vector<std::pair<int, Tensor>> constant_outputs_;
  int64_t scratch_at_ = 0;
  int64_t pointers_at_ = 0;
};

}  // namespace

Kernel prepare_composite(const KernelRequest& request, const Target& target) {
  const auto plan = std::make_shared<const InnerPlan>(request, target);
  Kernel kernel;
  for (int i = 0; i < request.input_count(); ++i)
    kernel.input(i).packed = request.inputs[i].constant != nullptr;
  kernel.scratch_bytes = plan->scratch_bytes();
  kernel.variant = plan->kernels();
  kernel.run = [plan](const KernelArgs& args) { plan->run(args); };
  return kernel;
}

std::vector<Constant> fold_composite(const KernelRequest& request) {
  const std::shared_ptr<const Program> program = compile_inner(request).program;
  std::vector<Constant> results;
  for (const ValueId id : program->graph->outputs) results.push_back(program->constants[id]);
  return results;
}

}  // namespace opscope
