// The steps and memory layout of one stage, for one set of input shapes.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/kernel.h"
#include "planner/program.h"
#include "planner/target.h"

namespace opscope {

struct Buffer {
  enum Kind : std::uint8_t {
    kArena,     ///< A range of the arena, which others use before and after it.
    kBoundary,  ///< A stage's input or output: a row-major tensor that the frame holds.
    kConstant,
  };

  Kind kind = kArena;
  Side side = kHost;
  std::size_t bytes = 0;
  std::size_t offset = 0;              ///< In the arena.
  ValueId value = kNone;               ///< Of a boundary.
  std::shared_ptr<const void> data{};  ///< Of a constant.
  int producer = kNone;                ///< The step that writes it.
};

/// A value in one place, layout and dtype. Views are further slots on one buffer.
struct Slot {
  ValueId value = kNone;  ///< In the plan's graph, or else in that of `splice`.
  int buffer = kNone;     ///< kNone for weights that a kernel has packed.
  TensorType type{};      ///< As the graph has it.
  Strides strides{};
  DType stored = type.dtype;  ///< Floats of 16 or 32 bits may lie as another of those.
  int splice = kNone;
  int64_t offset = 0;    ///< In bytes.
  bool dynamic = false;  ///< The kernel makes the tensor, so its shape is not known here.

  std::size_t bytes() const { return byte_count({stored, type.shape}); }
};

struct Step {
  std::function<void(const KernelArgs&)> run;
  int first_pointer = 0;  ///< Its inputs' and then its outputs' place among those of all steps.
  Side side = kHost;      ///< A transfer is queued on the device, like a kernel.
  bool transfers = false;
  std::vector<int> inputs;  ///< Slots; kNone where omitted.
  std::vector<int> outputs;

  std::vector<int> may_overwrite;  ///< The inputs whose storage output 0 is allowed to take.
  bool in_place = false;           ///< It has taken one's.
  bool appends = false;            ///< See `Kernel`.
  std::size_t scratch_bytes = 0;

  // Nodes of the plan's graph. An inserted step has none, and nor has a part of a composite.
  NodeId main = kNone;
  NodeId costliest = kNone;  ///< The node with the most arithmetic.
  std::vector<NodeId> nodes;
  std::vector<NodeId> bypassed;  ///< Other steps' nodes, whose inputs it reads directly.

  int opens = kNone;          ///< The splice that follows it and does its work, or is it.
  int splice = kNone;         ///< The one that it is in.
  std::vector<NodeId> parts;  ///< The nodes of that one's graph that it computes.

  std::string name;  ///< The main node's, or one such as "copy:TENSOR".
  std::string op;    ///< For an inserted step: "Copy", "Convert", "Upload" or "Download".
  std::string kernel;
  std::vector<std::string> declined;  ///< Why not another kernel, or a fusion that nearly matched.
  int64_t flops = 0;
  int64_t kernel_flops = 0;
  DType multiplies = DType::kFloat32;
};

enum class Elision : std::uint8_t { kConstant, kView, kUnused };

/// Where a plan has the values of one graph.
struct Scope {
  std::shared_ptr<const ResolvedGraph> graph;
  std::unordered_map<ValueId, int> home;  ///< The slot in which each stored value first appears.
  std::unordered_map<ValueId, Constant> folded;
};

/// A composite node's inner graph, whose steps lie among the plan's own.
struct Splice : Scope {
  std::shared_ptr<const Program> program;
  NodeId node = kNone;  ///< In the plan's graph: the composite, or the outermost one around it.
  int opener = 0;       ///< The step that stands for the composite. Its parts come next.
  int end = 0;
  std::map<ValueId, int> positions;  ///< Of its graph's inputs, among the composite's.
  std::vector<int> inputs;           ///< The slots of the composite's own.
  std::vector<int> outputs;
};

/// Nothing in it changes as it runs.
struct Plan : Scope {
  std::uint64_t id = 0;  ///< Never reused within the process.
  int stage = 0;
  std::vector<Operand> key;  ///< The stage's inputs, with the values of those that decide shapes.
  std::vector<ValueId> on_device;  ///< Its inputs and outputs that the frame holds there.

  std::vector<Buffer> buffers;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::deque<Splice> splices;
  std::array<std::size_t, 2> arena_bytes{};  ///< By side.
  std::array<std::size_t, 2> scratch_bytes{};

  std::vector<std::pair<NodeId, Elision>> elided;
  std::vector<int> boundaries;  ///< The slot of each boundary buffer.
  std::vector<std::pair<ValueId, Constant>> constant_outputs;

  /// A step's main node, or the composite that it is a part of; kNone for an inserted step.
  NodeId node_of(const Step& step) const {
    return step.splice == kNone ? step.main : splices[step.splice].node;
  }

  /// A slot's value in the plan's graph; kNone inside a composite, or for a fusion's own constant.
  ValueId value_of(const Slot& slot) const {
    return slot.splice == kNone && slot.value < std::ssize(graph->values) ? slot.value : kNone;
  }

  std::string name_of(const Slot& slot) const {
    const ResolvedGraph& own = slot.splice == kNone ? *graph : *splices[slot.splice].graph;
    return slot.value < std::ssize(own.values) ? own.values[slot.value].name : "";
  }
};

/// Binds a stage: shapes, fusion, kernels, layouts, then memory.
Plan make_plan(const Program& program, int stage, std::vector<Operand> inputs, const Target& target,
               std::vector<ValueId> on_device = {});

/// For each buffer, the last step that uses it; kNone if it is empty or not in the arena.
std::vector<int> last_uses(const Plan& plan);

/// Gives each arena buffer an offset, sharing storage among those not alive together.
void plan_memory(Plan& plan);

/// Checks, apart from how they were chosen, that no step overwrites what is still to be read.
void check_no_overlap(const Plan& plan);

}  // namespace opscope
