// TopK, ArgMax and ArgMin.
#include "graph/ops/definitions.h"
#include "kernels/cuda/planning.h"

namespace opscope::cuda {
namespace {

KernelOrReason prepare_ranking(const KernelRequest& request) {
  if (auto reason = not_floats(request)) return *reason;
  const bool is_top_k = request.op == "TopK";
  const AxisSplit line = split_at(request.shape(0), request.axis());
  if (line.size > INT32_MAX) return decline("needs an axis of under 2^31 elements");
  const int64_t lines = line.outer * line.inner;
  const int64_t k = is_top_k ? request.output_shape()[request.axis()] : 1;
  Ranking ranking{line.size, line.inner};
  ranking.largest = is_top_k ? request.attrs().flag("largest") : request.op == "ArgMax";
  ranking.nan_wins = ranking.largest || !is_top_k;
  ranking.flip = request.attrs().is_set("select_last_index") ? ~0U : 0;

  std::vector<MergeKeys> merges;
  for (int64_t size = line.size, run = 1; run < size;) {
    const int64_t group = MergeKeys::kWays * run;
    const int64_t new_run = std::min(group, k);
    const int64_t new_size = size / group * new_run + std::min(size % group, k);
    merges.push_back({lines * size, size, new_size, run, new_run});
    size = new_size;
    run = new_run;
  }
  Kernel kernel;
  kernel.input(1).packed = true;
  const int64_t count = lines * line.size;
  kernel.scratch_bytes = 2 * count * sizeof(Key);
  const Port x = input_port(kernel, request, 0);
  const Port values = is_top_k ? output_port(kernel, request, x.dtype) : Port{};
  const int positions = is_top_k ? (request.output_count > 1 ? 1 : kNone) : 0;
  return launching(kernel, request, TakeBest{lines * k, k, ranking},
                   [=, &gpu = gpu_of(request)](TakeBest& take, const KernelArgs& args) {
                     Key* keys = reinterpret_cast<Key*>(args.scratch);
                     Key* spare = keys + count;
                     take.ranking.x = x.of(args);
                     gpu.launch(MakeKeys{count, take.ranking, keys});
                     for (MergeKeys merge : merges) {
                       merge.keys = keys;
                       merge.merged = spare;
                       gpu.launch(merge);
                       std::swap(keys, spare);
                     }
                     take.keys = keys;
                     take.values = values.of(args);
                     take.positions = positions == kNone ? nullptr : args.out<int64_t>(positions);
                   });
}

}  // namespace

void add_ranking_kernels(KernelRegistry& registry) {
  registry.add("TopK ArgMax ArgMin", "cuda.rank", prepare_ranking);
}

}  // namespace opscope::cuda
