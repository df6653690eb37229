#include "mix/judge.h"

#include "debug/samples/over_samples.h"
#include "formats/model_files.h"

namespace opscope {

Judge::Judge(const Model& original, const MixOptions& options, const Samples& samples)
    : options_(options), samples_(samples), original_(original, options.executor) {}

std::string Judge::name() const {
  return (options_.runtime ? options_.runtime->name : "opscope") +
         (options_.server.empty() ? "" : " on " + options_.server);
}

template <class Work>
auto Judge::on_executor(const Model& model, const Work& work) const {
  if (!options_.runtime && options_.server.empty()) {
    DebugExecutor here(model, options_.executor);
    return work(here);
  }
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.path() / "mixture.onnx";
  write_onnx(model.impl().graph(), original_.outputs(), file, {.external_weights = true});
  if (options_.runtime && options_.server.empty()) {
    RuntimeExecutor other(file, *options_.runtime);
    return work(other);
  }
  RemoteOptions remote = options_.remote;
  remote.runtime = options_.runtime;
  RemoteExecutor there(options_.server, file, options_.executor, {}, remote);
  return work(there);
}

Expectation Judge::expect(int sample) {
  const TensorMap inputs = samples_.load(sample);
  return within("sample " + samples_.name(sample), [&] {
    return Expectation(samples_.name(sample), inputs,
                       outputs_for(original_, inputs, original_.outputs()));
  });
}

Verdict Judge::judge(const Model& model, const std::vector<bool>& searched) {
  return on_executor(model, [&](auto& executor) {
    Verdict verdict;
    for (int i = 0; i < samples_.size(); ++i) {
      if (options_.progress) options_.progress(i, samples_.size());
      const Expectation expected = expect(i);
      const std::vector<Tensor> found = outputs_for(executor, expected.inputs, original_.outputs());
      verdict.all.add(expected, found);
      (searched[i] ? verdict.searched : verdict.held_out).add(expected, found);
    }
    return verdict;
  });
}

Profile Judge::profile(const Model& model) const {
  constexpr double kBudgetMs = 700;
  return on_executor(model, [&](auto& executor) {
    give_sample(executor, samples_.load(0));
    return executor.profile({.noise = 0.02, .budget_ms = kBudgetMs});
  });
}

}  // namespace opscope
