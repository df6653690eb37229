// A series of calls on a model with state: a generation, or so many calls on the same inputs.
#pragma once

#include <array>

#include "executor/executor_impl.h"
#include "executor/state/feed.h"
#include "executor/state/growth.h"

namespace opscope {

/// It starts from an executor's inputs, state and weights, and leaves that executor as it was. The
/// calls are made on executors of its own: one for a prompt, and one for the tokens after it.
class Calls {
 public:
  using Executor = GraphExecutor::Impl;

  struct Options {
    int calls = 0;
    int decode = 0;

    /// Whether a cache may grow in place. Otherwise each call is an ordinary run on tensors of
    /// their true sizes, which has the same kernels and gives the same bits.
    bool in_place = true;
    bool all_logits = false;  ///< For every token of the prompt.
    std::function<std::unique_ptr<Executor>(const Model&, const ExecutorOptions&)> make{};
  };

  Calls(Executor& source, Options options);

  int count() const { return count_; }
  int index() const { return index_; }  ///< Of the next call.
  void restart();

  /// The executor of the next call, with its inputs set. It may run any number of times.
  Executor& prepare();

  /// Takes the state from that executor's latest run, and moves on. The next call is fed `tokens`,
  /// or else the top ones.
  void finish(std::span<const int64_t> tokens = {});

  /// Makes the calls before this one, unobserved.
  void run_until(int call, bool replay = true);

  /// Calls `work`, and has any error name the call.
  template <class Work>
  void in_call(const Work& work) const {
    try {
      work();
    } catch (const Error& error) {
      throw error.within(strf("call {}", index_));
    }
  }

  const std::vector<StatePair>& state() const { return state_; }

  /// Null, like all that follows, unless it generates tokens.
  const Feed* feed() const { return feed_.get(); }

  /// Whether the prompt's call gives logits for one token of each row.
  bool picks_one_token() const { return phases_[0].model.inputs().size() > model_.inputs().size(); }

  /// One row's logits for its next token, among those of the call in hand. They may lie in
  /// `buffer`.
  std::span<const float> logits_in(const Tensor& logits, int64_t row,
                                   std::vector<float>& buffer) const;

  /// In place, after that call has run.
  const Tensor& output(int index);

  /// int64[batch, calls]: the top token of each call so far.
  const Tensor& top_tokens() const { return top_tokens_; }

  /// Why each length of the cache has a plan of its own, once that is known. Otherwise empty.
  const std::string& why_replanned() const { return why_replanned_; }

 private:
  struct Phase {
    Model model;
    std::unique_ptr<Growth> growth{};  ///< If its cache grows in place.
    std::unique_ptr<Executor> executor{};
    std::vector<Tensor> inputs{};
    Tensor constant_output{};
  };

  Phase& phase() { return phases_[feed_ && index_ > 0 ? 1 : 0]; }
  const StatePair* growing(int input) const;
  Tensor last_token_input() const;
  std::unique_ptr<Executor> make_executor(const Model& model) const;
  void open(Phase& phase);
  void open_in_place(Phase& phase);
  Shapes shapes_after(const Model& model, int64_t past) const;
  Side cache_side() const {
    return DeviceName::parse(source_.target().options().device).is_cpu() ? kHost : kDevice;
  }
  void allocate_caches();
  void move_caches(bool into_buffers);
  void prepare_in_place(Phase& phase);
  void keep_state();

  Executor& source_;
  Model model_;
  Options options_;
  int count_;
  int index_ = 0;
  std::vector<StatePair> state_;
  std::unique_ptr<Feed> feed_;
  std::vector<Tensor> start_;   // By input.
  std::vector<Tensor> values_;  // Likewise, for the next call.
  std::array<Phase, 2> phases_;

  std::shared_ptr<CacheFill> fill_;
  Memory fill_on_device_;
  std::map<int, Tensor> buffers_;  // By input, each as long as the capacity.
  bool is_in_buffers_ = false;     // Rather than in `values_`.
  std::string why_replanned_;

  Tensor top_tokens_;
  std::vector<int64_t> latest_;  // For each row.
  std::vector<float> logits_;
};

/// The first of the largest, or the first NaN.
int64_t top_token(std::span<const float> logits);

}  // namespace opscope
