#pragma once

#include <set>

#include "runtimes/session.h"

namespace opscope {

/// Gets inner tensors from a runtime without changing what it computes. Asking for a tensor can
/// undo a fusion, so a run counts only if its outputs are those of an unobserved run.
class Observation {
 public:
  /// Of `wanted`, it asks for those that the runtime can be asked for.
  Observation(RuntimeExecutor::Impl& runtime,
              const std::function<bool(const std::string&)>& wanted);

  /// Tries for each of these too. False if it has gained none.
  bool ask_also(const std::vector<std::string>& names);

  /// With the model's outputs, all from one run.
  const TensorMap& tensors() const { return tensors_; }
  const TensorMap& unobserved_outputs() const { return outputs_; }

  /// Whether it was wanted, and could not be had.
  bool lacks(const std::string& name) const {
    return wanted_.contains(name) && !tensors_.contains(name);
  }

  const Session::About& about() const { return about_; }
  DType precision() const;
  std::vector<std::string> warnings() const;

 private:
  TensorMap run_with(const std::vector<std::string>& names);
  bool agrees(const TensorMap& tensors) const;
  bool try_adding(std::span<const std::string> names);
  void bisect(std::span<const std::string> names, bool has_failed);
  std::vector<std::string> between_steps(const std::vector<std::string>& names);
  void renew_budget();

  RuntimeExecutor::Impl& runtime_;
  Session::About about_;
  TensorMap outputs_;
  TensorMap tensors_;
  std::set<std::string> wanted_;
  std::set<std::string> refused_;
  std::vector<std::string> asked_;
  bool varies_ = false;
  int tries_left_ = 0;
};

}  // namespace opscope
