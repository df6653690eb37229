// The line between planning for a GPU and driving one. Everything in this folder but nvidia/ builds
// without CUDA, and the tests run it on a simulated Gpu.
#pragma once

#include <functional>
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

/// y[m,n] = alpha op(w)[m,k] op(x)[k,n], column-major as in BLAS. y and its residual are float32
/// and gapless; x and w have the precision's dtype. The bias has m elements.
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
  Extras extras;
};

/// In two dimensions, with equal padding on both sides. x and y are NHWC and w is KRSC, all three
/// in the precision's dtype.
struct ConvProblem {
  Window3 window;
  int filters = 1;
  int groups = 1;
  Extras extras;
};

/// Likewise, in float32 and without dilation.
struct PoolProblem {
  Window3 window;
  Pool::Mode mode = Pool::kMax;
};

/// Each is aligned to kLibraryAlignment, and the workspace to kDeviceAlignment.
struct Operands {
  const void* x = nullptr;
  const void* w = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  void* y = nullptr;
  void* workspace = nullptr;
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

  /// What the libraries' products take as inputs.
  DType product_dtype() const;

  virtual void launch(const Body& body) = 0;

  // Empty if the library has no kernel for it.
  virtual std::optional<LibraryCall> prepare(const BlasProblem& problem) = 0;
  virtual std::optional<LibraryCall> prepare(const ConvProblem& problem) = 0;
  virtual std::optional<LibraryCall> prepare(const PoolProblem& problem) = 0;

  /// Has a body report bad indices as errors of this node, at the next `synchronize`.
  void watch_indices(Gather& body, const ResolvedNode& node);

  void synchronize() final;
  double mark_cost_us() final;

 protected:
  virtual void wait() = 0;

  /// The least of a few timings of what `queue` queues, as a recording. It uses events 0 and 1.
  double fastest_us(const std::function<void()>& queue);

 private:
  Precision precision_;
  std::optional<double> mark_cost_us_;
  Memory fault_;
  std::vector<std::string> sites_;
};

Backend make_backend(std::shared_ptr<Gpu> gpu);

}  // namespace opscope::cuda
