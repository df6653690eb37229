// The debugger's work over a series of calls, for options that have `calls` or `decode`.
#pragma once

#include "debug/capture/tensor_source.h"
#include "executor/state/calls.h"

namespace opscope {

template <class Options>
bool makes_calls(const Options& options) {
  return options.calls != 0 || options.decode != 0;
}

/// Calls whose executors can be looked into. Timing watches them as they are shipped. For their
/// tensors they are made at their true sizes.
template <class Options>
Calls::Options debug_calls(const Options& options, bool in_place) {
  return {options.calls, options.decode, in_place, false,
          [](const Model& model, const ExecutorOptions& own) {
            return std::make_unique<DebugImpl>(model, own);
          }};
}

inline DebugImpl& prepared(Calls& calls) {
  auto& executor = dynamic_cast<DebugImpl&>(calls.prepare());
  executor.hides_weights = calls.index() > 0;
  return executor;
}

/// Has `work(executor)` make each call in turn, for as long as it returns true.
template <class Options, class Work>
void for_each_call(Calls& calls, const Options& options, const Work& work) {
  for (bool goes_on = true; goes_on && calls.index() < calls.count();) {
    calls.in_call([&] { goes_on = work(prepared(calls)); });
    if (options.progress) options.progress(calls.index(), calls.count());
  }
}

BenchReport bench_calls(DebugImpl& executor, const BenchOptions& options);
Profile profile_calls(DebugImpl& executor, const ProfileOptions& options);
TimingReport time_calls(DebugImpl& executor, const TimingOptions& options);

CheckReport check_calls(DebugImpl& executor, const CheckOptions& options);
DiffReport diff_calls(DebugImpl& executor, DebugImpl& reference, const DiffOptions& options);

/// The stored tensors have their call before any trips.
DiffReport diff_calls(DebugImpl& executor, TensorSource& stored, const DiffOptions& options);

}  // namespace opscope
