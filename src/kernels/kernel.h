// The contract between the planner and kernels.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/resolved.h"
#include "kernels/unary.h"
#include "runtime/device.h"
#include "runtime/text.h"

namespace opscope {

class Checkpoints;

/// What the executor does for ops that need more than their tensors.
class KernelHost {
 public:
  virtual Checkpoints& checkpoints() = 0;

  /// The trip of each loop that is now running, outermost first.
  virtual const std::vector<int64_t>& trips() const = 0;

  /// An input with its owner, if the frame holds it as a tensor of its own. Otherwise undefined.
  virtual Tensor held_input(int index) const = 0;

  /// For an op whose output shapes are known only as it runs.
  virtual void set_output(int index, Tensor value) = 0;

  /// Runs one of the node's subgraphs, and returns outputs that no later run changes. `trip`
  /// counts a loop's.
  virtual std::vector<Tensor> run_subgraph(int index, const std::vector<Tensor>& inputs,
                                           std::optional<int64_t> trip) = 0;

  /// The shapes that a subgraph's outputs, from `first` on, would have for these inputs, as far as
  /// those can be found. No observer sees this, and it has no side effects.
  virtual std::vector<std::optional<Shape>> subgraph_shapes(int index,
                                                            const std::vector<Tensor>& inputs,
                                                            int first) = 0;

 protected:
  ~KernelHost() = default;
};

struct KernelArgs {
  void* const* inputs = nullptr;  ///< Null for one that is omitted or packed.
  void* const* outputs = nullptr;
  std::byte* scratch = nullptr;
  bool replay = false;  ///< The call is for timing or recomputation, and must have no side effects.
  KernelHost* host = nullptr;

  template <class T = float>
  const T* in(int index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T = float>
  T* out(int index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// Ops that only the planner makes, and their inputs.
namespace fused {
inline constexpr const char* kCopy = "<copy>";      // Input 0, to `KernelRequest::copy_strides`.
inline constexpr const char* kUnary = "<unary>";    // `activation` of input 0.
inline constexpr const char* kConv = "<conv>";      // Conv, with the inputs below.
inline constexpr const char* kMatMul = "<matmul>";  // MatMul or Gemm, likewise.

inline constexpr const char* kChain = "<chain>";          // `chain`, starting from input 0.
inline constexpr const char* kAttention = "<attention>";  // q, transposed k, v and any mask.

inline constexpr const char* kLayerNorm = "<layer_norm>";  // x, scale and any bias; the last axis.

inline constexpr const char* kBatchNorm = "<batch_norm>";  // BatchNormalization, then `activation`.

// kConv and kMatMul compute activation(product * scale + bias + residual).
inline constexpr int kBias = 2;
inline constexpr int kResidual = 3;  // As many elements as the output.
inline constexpr int kScale = 4;     // A constant for each output channel; convolution only.
inline constexpr int kConvInputs = 5;

/// A product whose weights stay in blocks of 4 or 8 bits: MatMulNBits, or a MatMul with the
/// DequantizeLinear of its weights. It has kMatMul's first four inputs, and then these.
inline constexpr const char* kBlockMatMul = "<block_matmul>";
inline constexpr int kBlockScales = 4;
inline constexpr int kBlockZeros = 5;
inline constexpr int kLayerInputs = 6;

// Products of one input, the request's `parts`, with kLayerInputs inputs for each in turn.
inline constexpr const char* kSiblings = "<siblings>";  // Each gives an output.
inline constexpr const char* kGated = "<gated>";        // The output is the first times the second.

/// Three convolutions, the request's `parts`. It has kConvInputs inputs for each of them in turn.
inline constexpr const char* kBottleneck = "<bottleneck>";
}  // namespace fused

/// What a fused op does, beyond its main node.
struct Fused {
  struct Attention {
    float scale = 1;
    bool zero_nan_rows = false;  ///< A row whose softmax is NaN has weights of zero.

    /// If above 0, k and v are [batch, heads, 1, keys, depth], and each head serves so many of q's.
    int64_t repeats = 0;
    bool joins_heads =
        false;  ///< With those: q and the output are [batch, queries, heads * depth].
  };

  Unary activation{};
  std::vector<Link> chain{};
  Attention attention{};
  std::optional<float> epsilon{};  ///< Of a layer norm.
  int64_t block = 0;               ///< The depths that share a scale, in dequantized weights.
};

/// A decoder's caches, while they grow in place. The plan is that of full ones, and no other
/// dimension in it has that size. Kernels read here how far they are filled.
struct CacheFill {
  int64_t capacity = 0;
  int64_t past = 0;                 ///< Before the call in progress,
  int64_t total = 0;                ///< and after it.
  const void* on_device = nullptr;  ///< Those two, where recorded kernels can read them.
};

/// A node, or several fused ones, with its inputs' shapes and current layouts.
struct KernelRequest : OpContext, Fused {
  std::string op;
  const ResolvedNode* resolved = nullptr;
  std::vector<TensorType> outputs;   ///< Without shapes, for an op that sets its outputs itself.
  std::vector<KernelRequest> parts;  ///< A tensor between two of them has no strides.
  Strides copy_strides;
  int threads = 1;
  bool chosen = false;          ///< It was asked for by name, so it must not decline as being slow.
  bool mostly_widened = false;  ///< Most of its inputs' 16-bit floats now lie in float32.
  bool leaves_stage = false;  ///< Output 0 is needed in its own dtype, as the graph's outputs are.
  std::vector<DType> stored;  ///< On a device: the dtype in which each input now lies.

  /// bfloat16 if a product's factors are to be rounded to that. Constant ones then are, and the
  /// planner sees to the others unless the kernel `multiplies` in it.
  DType factors = DType::kFloat32;
  Device* device = nullptr;          ///< Null on the CPU.
  const CacheFill* cache = nullptr;  ///< It outlives the kernel.

  /// Null unless a dimension of this size is the length of a cache that grows in place.
  const CacheFill* cache_of(int64_t size) const {
    return cache && cache->capacity == size ? cache : nullptr;
  }

  DType lies_as(int input) const { return stored.empty() ? dtype(input) : stored[input]; }

  const Shape& output_shape() const { return outputs[0].shape; }
};

/// A kernel prepared for one set of shapes. It says how it wants its inputs, and the planner sees
/// to that; by default everything is row-major, aligned and of the graph's dtype.
struct Kernel {
  struct Input {
    std::optional<Strides> strides{};
    bool packed = false;           ///< The kernel keeps its own form of this constant.
    bool any_alignment = false;    ///< On the CPU, it is read as bytes; on a device, by elements.
    bool in_place = false;         ///< Output 0 may take its storage if the layouts are the same.
    std::optional<DType> dtype{};  ///< For floats of 16 or 32 bits: another of those.
  };

  std::function<void(const KernelArgs&)> run;
  std::vector<Input> inputs;
  std::optional<Strides> output_strides;  ///< Of output 0; they must be compact.
  std::vector<DType> writes;  ///< What it stores the first outputs as, if they are such floats.

  /// On a device: where each output lies, if all are parts of one buffer, which output 0 starts.
  std::vector<Layout> joint;
  int64_t joint_elements = 0;

  bool appends = false;  ///< It leaves in its outputs what earlier calls wrote, as `cache` says.
  std::size_t scratch_bytes = 0;
  double flop_share = 1;               ///< How much of the nodes' arithmetic it really does.
  DType multiplies = DType::kFloat32;  ///< Or a 16-bit float, or int8: whose ceiling applies.
  std::string variant;                 ///< Shown after the kernel's name.

  Input& input(int index) {
    if (index >= std::ssize(inputs)) inputs.resize(index + 1);
    return inputs[index];
  }
};

/// A kernel, or why there is none.
using KernelOrReason = std::variant<Kernel, std::string>;

template <class... Args>
KernelOrReason decline(std::string_view format, const Args&... args) {
  return strf(format, args...);
}

/// A reason that reports leave out, from a kernel that is meant for quite other cases of its op.
inline constexpr const char* kNotItsKind = "";

/// The reason to decline unless the first input is float32 and no tensor is empty.
std::optional<std::string> not_plain_float(const KernelRequest& request);

inline constexpr std::string_view kConvOps = "Conv <conv>";

class KernelRegistry {
 public:
  using Prepare = std::function<KernelOrReason(const KernelRequest&)>;
  struct Entry {
    std::string name;
    Prepare prepare;
  };

  /// For each op in a space-separated list. Kernels are tried in the order of their adding.
  void add(std::string_view ops, const std::string& name, const Prepare& prepare);

  const std::vector<Entry>& find(const std::string& op) const;

  /// The names of the kernels that share an op with another.
  std::vector<std::string> rivals() const;

 private:
  std::map<std::string, std::vector<Entry>> entries_;
};

}  // namespace opscope
