#include "runtimes/observation.h"

#include <algorithm>

#include "debug/numerics/tensor_error.h"
#include "executor/model_impl.h"
#include "runtime/log.h"
#include "runtimes/steps/runtime_steps.h"

namespace opscope {
namespace {

/// The plain tensors of the file's own graph that depend on the inputs' values, producers first.
std::vector<std::string> inner_tensors(const SourceModel& model) {
  const Graph& file = model.file().graph;
  const std::vector<std::string> foreign = model.foreign_tensors();
  std::vector<std::string> names;
  for (const int position : producers_first(file)) {
    for (const std::string& name : file.nodes[position].outputs) {
      const int node = model.graph().producer_of(name);
      if (node == kNone || !model.graph()[node].is_used ||
          std::ranges::count(file.outputs, name) > 0)
        continue;
      if (model.graph()[node].is_passive && std::ranges::count(foreign, name) == 0) continue;
      if (model.whole()) {
        const ResolvedGraph& graph = model.whole()->impl().graph();
        const Value& value = graph.values[graph.by_name.at(name)];
        if (value.kind != ValueKind{} || numpy_dtype(value.dtype) != value.dtype) continue;
      }
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace

Observation::Observation(RuntimeExecutor::Impl& runtime,
                         const std::function<bool(const std::string&)>& wanted)
    : runtime_(runtime) {
  tensors_ = outputs_ = run_with({});
  std::vector<std::string> names = inner_tensors(runtime.model);
  std::erase_if(names, std::not_fn(wanted));
  wanted_ = {names.begin(), names.end()};
  renew_budget();
  if (names.empty() || try_adding(names)) return;
  varies_ = !agrees(run_with({}));
  if (varies_ && try_adding(names)) return;
  const std::vector<std::string> stored = about_.profiles ? between_steps(names) : names;
  bisect(stored, stored.size() == names.size());
}

// Enough to get past the first fusion that matters in any graph, and several more in most.
void Observation::renew_budget() { tries_left_ = 32; }

DType Observation::precision() const {
  if (about_.precision == "bf16") return DType::kBFloat16;
  return about_.precision == "fp16" || about_.precision == "tf32" ? DType::kFloat16
                                                                  : DType::kFloat32;
}

TensorMap Observation::run_with(const std::vector<std::string>& names) {
  Session session(runtime_, names);
  about_ = session.about();
  session.run();
  return session.tensors();
}

// Other fusions round differently, by about 1e-6 of an output in float32.
bool Observation::agrees(const TensorMap& tensors) const {
  return varies_ || std::ranges::all_of(runtime_.model.outputs(), [&](const TensorInfo& output) {
           const Tensor& seen = tensors.at(output.name);
           const Tensor& plain = outputs_.at(output.name);
           const DType dtype = precision() == DType::kFloat32 ? plain.dtype() : precision();
           const double most = dtype == DType::kBFloat16  ? 4e-2
                               : dtype == DType::kFloat16 ? 5e-3
                                                          : 2e-5;
           if (seen.type() != plain.type()) return false;
           if (same_bits(seen, plain) || !is_float(plain.dtype())) return same_bits(seen, plain);
           const Measured measured = measure_error(seen, plain, 0, dtype == DType::kFloat16);
           log_at(LogLevel::kDebug, "observing moves '{}' by {:.2g}", output.name,
                  measured.error.rel_l2);
           return measured.error.rel_l2 <= most && measured.needed_rtol <= 20 * most;
         });
}

bool Observation::try_adding(std::span<const std::string> names) {
  --tries_left_;
  std::vector<std::string> all = asked_;
  all.insert(all.end(), names.begin(), names.end());
  TensorMap tensors;
  try {
    tensors = run_with(all);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
    log_at(LogLevel::kInfo, "with {}: {}", count_of(all.size(), "inner tensor"), error.what());
    return false;
  }
  if (!agrees(tensors)) return false;
  asked_ = std::move(all);
  tensors_ = std::move(tensors);
  return true;
}

// The earlier half first, so that the first fault is the one that is narrowed down.
void Observation::bisect(std::span<const std::string> names, bool has_failed) {
  if (names.empty() || tries_left_ <= 0 || (!has_failed && try_adding(names))) return;
  if (names.size() == 1) {
    refused_.insert(names[0]);
    return;
  }
  const std::size_t half = names.size() / 2;
  const std::size_t before = asked_.size();
  bisect(names.first(half), false);
  bisect(names.subspan(half), asked_.size() == before + half);
}

// Those are stored in any case. A DequantizeLinear's is not: each of its readers takes it in.
std::vector<std::string> Observation::between_steps(const std::vector<std::string>& names) {
  KernelLog log;
  Session session(runtime_, {}, true);
  session.run();
  read_session_profile(session, log);
  const SourceGraph& graph = runtime_.model.graph();
  std::vector<int> owners(graph.size(), kNone);
  for (int k = 0; const Traced& traced : trace_to_nodes(graph, log.kernels)) {
    for (const int node : traced.nodes) owners[node] = k;
    ++k;
  }
  std::vector<std::string> stored = names;
  std::erase_if(stored, [&](const std::string& name) {
    const int node = graph.producer_of(name);
    return graph[node].op() == "DequantizeLinear" ||
           std::ranges::all_of(graph[node].readers, [&](int reader) {
             return owners[node] != kNone &&
                    (owners[reader] == owners[node] || graph[reader].is_passive);
           });
  });
  return stored;
}

bool Observation::ask_also(const std::vector<std::string>& names) {
  std::vector<std::string> untried = names;
  std::erase_if(untried, [&](const std::string& name) {
    return !lacks(name) || refused_.contains(name) || std::ranges::count(asked_, name) > 0;
  });
  const std::size_t before = tensors_.size();
  renew_budget();
  bisect(untried, false);
  return tensors_.size() > before;
}

std::vector<std::string> Observation::warnings() const {
  std::vector<std::string> warnings;
  const std::string& name = about_.runtime.name;
  if (!about_.warning.empty()) warnings.push_back(about_.warning);
  if (varies_)
    warnings.push_back(
        strf("{}'s outputs vary from run to run, so observing it may have changed them", name));
  if (asked_.size() < wanted_.size()) {
    warnings.push_back(
        strf("asking {} for all {} inner tensors changes its outputs, so opscope recomputed {} of "
             "them from the others",
             name, wanted_.size(), wanted_.size() - asked_.size()));
  }
  return warnings;
}

}  // namespace opscope
