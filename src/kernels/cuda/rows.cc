// Softmax, reductions and running sums.
#include "kernels/cuda/planning.h"
#include "kernels/row_layouts.h"

namespace opscope::cuda {
namespace {

KernelOrReason prepare_softmax(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  Kernel kernel;
  const Lines lines = lay_out_softmax(request, kernel);
  return launching(kernel, request, Softmax{{lines.outer, lines.size}, request.op == "LogSoftmax"},
                   promoted(request));
}

/// Each pass shortens the columns by a run's length, in `partial` between passes.
template <class Data>
Kernel in_passes(Kernel kernel, const KernelRequest& request, const AxisSplit& split,
                 ReduceColumns<Data> whole, DType partial, DType result) {
  using Pass = ReduceColumns<Data>;
  std::vector<std::pair<Pass, std::size_t>> passes;
  for (int64_t size = split.size; passes.empty() || size > 1;) {
    Pass pass = whole;
    pass.size = std::exchange(size, ceil_div(size, Pass::kRun));
    pass.count = split.outer * size * split.inner;
    if (!passes.empty()) pass.term = {};
    if (size > 1) pass.divisor = 1;
    if (size > 1) pass.ending = {};
    const auto bytes = static_cast<int64_t>(size > 1 ? size_of(partial) : 0);
    passes.emplace_back(pass, add_scratch(kernel, pass.count * bytes));
  }
  const Port x = input_port(kernel, request, 0);
  const Port y = output_port(kernel, request, result);
  kernel.run = [=, &gpu = gpu_of(request)](const KernelArgs& args) {
    Data from = x.of<Data>(args);
    for (std::size_t i = 0; i < passes.size(); ++i) {
      Pass pass = passes[i].first;
      pass.y = i + 1 == passes.size() ? y.of<Data>(args)
                                      : Data{args.scratch + passes[i].second, partial};
      pass.x = std::exchange(from, pass.y);
      gpu.launch(pass);
    }
  };
  return kernel;
}

bool has_integers(const KernelRequest& request) {
  return (only(request.dtype(0)) & kDeviceIntegers) && element_count(request.shape(0)) > 0;
}

struct Reducer {
  Binary function = Binary::kAdd;
  bool averages = false;
  Unary term{};
  Unary ending{};
};

const std::map<std::string, Reducer>& reducers() {
  static const std::map<std::string, Reducer> all{
      {"ReduceSum", {}},
      {"ReduceMean", {.averages = true}},
      {"GlobalAveragePool", {.averages = true}},
      {"ReduceMax", {Binary::kMax}},
      {"GlobalMaxPool", {Binary::kMax}},
      {"ReduceMin", {Binary::kMin}},
      {"ReduceProd", {Binary::kMul}},
      {"ReduceL1", {.term = {Unary::kAbs}}},
      {"ReduceSumSquare", {.term = {Unary::kSquare}}},
      {"ReduceL2", {.term = {Unary::kSquare}, .ending = {Unary::kSqrt}}},
      {"ReduceLogSum", {.ending = {Unary::kLog}}}};
  return all;
}

KernelOrReason prepare_reduction(const KernelRequest& request) {
  const auto [function, averages, term, ending] = reducers().at(request.op);
  const bool is_plain = term.kind == Unary::kIdentity && ending.kind == Unary::kIdentity;
  const bool integers = has_integers(request) && is_plain && !averages;
  if (auto reason = integers ? std::nullopt : not_floats(request)) return *reason;
  Kernel kernel;
  const AxisSplit split = lay_out_reduction(request, kernel);
  if (request.has(1)) kernel.input(1).packed = true;
  const bool stays_in_range = averages || function == Binary::kMax || function == Binary::kMin;
  const DType result = stays_in_range ? promoted(request) : request.outputs[0].dtype;
  if (integers) {
    return in_passes<Integers>(kernel, request, split, {.inner = split.inner, .function = function},
                               DType::kInt64, result);
  }
  const float divisor = averages ? static_cast<float>(split.size) : 1;
  constexpr int64_t kShortestForABlock = 32;
  if (function == Binary::kAdd && is_plain && split.inner == 1 && split.size >= kShortestForABlock)
    return launching(kernel, request, SumRows{{split.outer, split.size}, divisor}, result);
  return in_passes<Floats>(kernel, request, split,
                           {0, 0, split.inner, function, divisor, term, ending}, DType::kFloat32,
                           result);
}

KernelOrReason prepare_running_sum(const KernelRequest& request) {
  const bool integers = has_integers(request);
  if (auto reason = integers ? std::nullopt : not_floats(request)) return *reason;
  if (!request.inputs[1].constant) return decline("needs a constant axis");
  const AxisSplit line =
      split_at(request.shape(0), normalize_axis(request.ints(1)[0], request.rank(0)));
  Kernel kernel;
  kernel.input(1).packed = true;
  const auto summing = [&]<class Data>(Data) {
    return launching(
        kernel, request,
        RunningSum<Data>{line.outer * line.inner, line.size, line.inner,
                         request.attrs().flag("exclusive"), request.attrs().flag("reverse")},
        request.outputs[0].dtype);
  };
  return integers ? summing(Integers{}) : summing(Floats{});
}

}  // namespace

void add_row_kernels(KernelRegistry& registry) {
  registry.add("Softmax LogSoftmax", "cuda.softmax", prepare_softmax);
  registry.add(join(keys_of(reducers()), " "), "cuda.reduce", prepare_reduction);
  registry.add("CumSum", "cuda.running_sum", prepare_running_sum);
}

}  // namespace opscope::cuda
