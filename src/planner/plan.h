// The steps and memory layout of one stage, for one set of input shapes.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/kernel.h"
#include "planner/program.h"

namespace opscope {

class Target;

/// Whose memory, or whose turn to work.
enum Side : std::uint8_t { kHost, kDevice };

struct Buffer {
  enum Kind : std::uint8_t {
    kArena,     ///< A range of the arena, which others use before and after it.
    kBoundary,  ///< A stage's input or output: a row-major host tensor that the runner holds.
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

/// A value in one place and layout. Views are further slots on one buffer.
struct Slot {
  ValueId value = kNone;
  int buffer = kNone;  ///< kNone for weights that a kernel has packed.
  TensorType type{};
  Strides strides{};
  int64_t offset = 0;    ///< In bytes.
  bool dynamic = false;  ///< The kernel makes the tensor, so its shape is not known here.
};

struct Step {
  std::function<void(const KernelArgs&)> run;
  int first_pointer = 0;  ///< Its inputs' and then its outputs' place in `Plan::pointers`.
  Side side = kHost;      ///< A transfer is queued on the device, like a kernel.
  bool transfers = false;
  std::vector<int> inputs;  ///< Slots; kNone where omitted.
  std::vector<int> outputs;

  std::vector<int> may_overwrite;  ///< The inputs whose storage output 0 is allowed to take.
  bool in_place = false;           ///< It has taken one's.
  std::size_t scratch_bytes = 0;

  NodeId main = kNone;
  NodeId costliest = kNone;  ///< The node with the most arithmetic.
  std::vector<NodeId> nodes;
  std::vector<NodeId>
      bypassed;    ///< Other steps' nodes, whose inputs it reads in place of their outputs.
  std::string op;  ///< For an inserted step: "Copy", "Upload" or "Download".
  std::string kernel;
  std::vector<std::string> declined;
  int64_t flops = 0;
  int64_t kernel_flops = 0;
};

enum class Elision : std::uint8_t { kConstant, kView, kUnused };

struct Plan {
  std::uint64_t id = 0;  ///< Never reused within the process.
  int stage = 0;
  std::vector<Operand> key;  ///< The stage's inputs, with the values of those that decide shapes.

  std::vector<Buffer> buffers;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::array<std::size_t, 2> arena_bytes{};  ///< By side.
  std::array<std::size_t, 2> scratch_bytes{};

  std::unordered_map<ValueId, int> home;  ///< The slot in which each stored value first appears.
  std::unordered_map<ValueId, Constant> folded;
  std::vector<std::pair<NodeId, Elision>> elided;
  std::vector<int> boundaries;  ///< The slot of each boundary buffer.
  std::vector<std::pair<ValueId, Constant>> constant_outputs;

  // The runner's: each operand's address, and the base addresses that those were worked out from.
  std::vector<void*> pointers;
  std::vector<const void*> bases;
  int moves = 0;  ///< How often the device's addresses have changed, which voids any recording.
  std::map<int, Recording> recordings;  ///< Of each stretch of device kernels, by its first step.
  bool proven = false;                  ///< It has run to its end, so its kernels may be recorded.

  /// Unique within a graph: the main node's name, or one such as "copy:TENSOR".
  std::string name_of(const ResolvedGraph& graph, const Step& step) const;
};

/// Binds a stage: shapes, fusion, kernels, layouts, then memory.
Plan make_plan(const Program& program, int stage, std::vector<Operand> inputs,
               const Target& target);

/// For each buffer, the last step that uses it; kNone if it is empty or not in the arena.
std::vector<int> last_uses(const Plan& plan);

/// Gives each arena buffer an offset, sharing storage among those not alive together.
void plan_memory(Plan& plan);

/// Checks, apart from how they were chosen, that no step overwrites what is still to be read.
void check_no_overlap(const Plan& plan);

}  // namespace opscope
