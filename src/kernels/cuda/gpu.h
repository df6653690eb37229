// The line between planning for a GPU and driving one. Everything in this folder but nvidia/ builds
// without CUDA, and the tests run it on a simulated Gpu.
#pragma once

#include <array>
#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/bodies/all.h"
#include "runtime/device.h"

namespace opscope::cuda {

/// The part of an epilogue that a library is asked to do.
struct Extras {
  enum Activation { kNone, kRelu, kGeluTanh };

  bool bias = false;
  bool residual = false;
  Activation activation = kNone;
};

/// y[m,n] = alpha op(w)[m,k] op(x)[k,n], column-major as in BLAS. y and its residual are
/// gapless, and the bias has m elements.
struct BlasProblem {
  struct Matrix {
    bool transposed = false;
    int64_t leading = 0;  ///< Elements from one stored column to the next.
    int64_t batch_stride = 0;
  };

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Matrix w;
  Matrix x;
  float alpha = 1;
  DType factors = DType::kFloat32;  ///< Of x and w.
  DType result = DType::kFloat32;   ///< Of y, the bias and the residual: the same, or float32.
  Extras extras{};
};

/// The most matrices that cuBLASLt takes in one call.
inline constexpr int64_t kMostBlasBatch = 65535;

/// In two dimensions, with equal padding on both sides. x and y are NHWC, and w is KRSC.
struct ConvProblem {
  Window3 window;
  int filters = 1;
  int groups = 1;
  DType dtype = DType::kFloat32;
  Extras extras{};
};

/// softmax(scale * q k + mask) v on 16-bit floats, whose heads have a stride of 1.
struct AttentionProblem {
  /// [batch, heads, tokens, depth], or for the mask [batch or 1, heads or 1, queries, keys].
  struct Operand {
    std::array<int64_t, 4> sizes{};
    std::array<int64_t, 4> strides{};

    auto operator<=>(const Operand&) const = default;
  };

  DType dtype = DType::kFloat16;
  std::array<Operand, Heads::kRow> operands{};  ///< k and v may have fewer heads than q.
  std::optional<DType> mask{};
  float scale = 1;
  bool is_prompt = false;  ///< It is causal, and each row of the batch has its own count of keys.

  auto operator<=>(const AttentionProblem&) const = default;
};

/// Each is aligned to kLibraryAlignment, and the workspace to kDeviceAlignment.
struct Operands {
  const void* x = nullptr;
  const void* w = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* y = nullptr;
  void* workspace = nullptr;

  // Attention has q as x, k as w, and its mask as the bias.
  const void* values = nullptr;
  const std::int32_t* query_counts = nullptr;
  const std::int32_t* key_counts = nullptr;
};

/// It only queues work, so it may be recorded.
struct LibraryCall {
  std::function<void(const Operands&)> run;
  std::size_t workspace_bytes = 0;
};

class Gpu : public Device {
 public:
  explicit Gpu(Precision precision) : precision_(precision) {}

  Precision precision() const { return precision_; }

  /// What the libraries' products take for a tensor of this dtype.
  DType product_dtype(DType own = DType::kFloat32) const;

  virtual void launch(const Body& body) = 0;

  // Empty if the library has no kernel for it.
  virtual std::optional<LibraryCall> prepare(const BlasProblem& problem) = 0;
  virtual std::optional<LibraryCall> prepare(const ConvProblem& problem) = 0;
  virtual std::optional<LibraryCall> prepare(const AttentionProblem& problem) = 0;

  /// Where a body reports a bad input of this node, for `raise` to throw at the next `synchronize`.
  /// `variant` tells apart those of one node that throw differently.
  FaultSite watch(const ResolvedNode& node, const std::string& variant,
                  const std::function<void(const Fault&)>& raise);
  FaultSite watch_indices(const ResolvedNode& node);

  TensorStats statistics(const void* data, DType stored, const TensorType& type) final;
  void synchronize() final;
  double mark_cost_us() final;

 protected:
  virtual void wait() = 0;

  /// The least of a few timings of what `queue` queues, as a recording. It uses events 0 and 1.
  double fastest_us(const std::function<void()>& queue);

 private:
  Precision precision_;
  std::optional<double> mark_cost_us_;
  Memory summary_;
  Memory fault_;
  std::map<std::string, int> site_numbers_;
  std::vector<std::function<void(const Fault&)>> sites_;
};

Backend make_backend(std::shared_ptr<Gpu> gpu);

}  // namespace opscope::cuda
