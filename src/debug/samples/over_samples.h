// `diff` and `check` over a folder of samples, for every kind of executor.
#pragma once

#include "debug/numerics/renames.h"
#include "debug/samples/padding.h"
#include "debug/samples/pooling.h"
#include "debug/samples/samples.h"
#include "runtime/errors.h"

namespace opscope {

/// Pools what `work(options)` reports of each sample, after `give` has set its inputs.
template <class Options, class Give, class Work>
auto over_samples(const std::vector<TensorInfo>& inputs, const Options& options, const Give& give,
                  const Work& work) {
  return guarded([&] {
    if (options.calls != 0 || options.decode != 0)
      throw unsupported("a folder of samples does not go with a series of calls");
    const Samples samples(options.data, inputs);
    DataSet data{options.data.string(), samples.size()};
    decltype(work(options)) total;
    Options each = options;
    each.data.clear();
    each.progress = {};
    int worst = 0;
    for (int i = 0; i < samples.size(); ++i) {
      if (options.progress) options.progress(i, samples.size());
      const TensorMap tensors = samples.load(i);
      if constexpr (std::is_same_v<Options, DiffOptions>) {
        each.sample = samples.name(i);
        add_names(data.masks, Padding(tensors).names());
      }
      within("sample " + samples.name(i), [&] {
        give(tensors);
        if (add_sample(total, work(each), samples.name(i))) worst = i;
      });
    }
    give(samples.load(worst));
    data.worst_sample = samples.name(worst);
    total.data = std::move(data);
    return total;
  });
}

template <class Executor>
void give_sample(Executor& executor, const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) executor.set_input(name, tensor);
}

template <class Executor>
CheckReport check_samples(Executor& executor, const CheckOptions& options) {
  return over_samples(
      executor.inputs(), options, [&](const TensorMap& tensors) { give_sample(executor, tensors); },
      [&](const CheckOptions& each) { return executor.check(each); });
}

template <class Executor, class Reference>
DiffReport diff_samples(Executor& executor, Reference& reference, const DiffOptions& options) {
  const auto give = [&](const TensorMap& tensors) {
    give_sample(executor, tensors);
    for (const TensorInfo& input : reference.inputs()) {
      for (const auto& [name, tensor] : tensors) {
        if (name != input.name && renamed(name, options) != input.name) continue;
        const bool converts = is_float(input.dtype) == is_float(tensor.dtype());
        within("the reference", [&, &value = tensor] {
          reference.set_input(input.name, converts ? value.cast(input.dtype) : value);
        });
      }
    }
  };
  return over_samples(executor.inputs(), options, give,
                      [&](const DiffOptions& each) { return executor.diff(reference, each); });
}

/// For an executor that makes its reference afresh each time.
template <class Executor>
DiffReport diff_samples(Executor& executor, const DiffOptions& options) {
  return over_samples(
      executor.inputs(), options, [&](const TensorMap& tensors) { give_sample(executor, tensors); },
      [&](const DiffOptions& each) { return executor.diff_reference_kernels(each); });
}

inline void expect_no_samples(const DiffOptions& options) {
  if (!options.data.empty())
    throw invalid("with a folder of samples, expected a reference that runs, found stored tensors");
}

}  // namespace opscope
