#include "opscope/graph_executor.h"

#include "executor/executor_impl.h"
#include "executor/state/calls.h"
#include "formats/tensor_formats.h"
#include "kernels/checkpoints.h"

namespace opscope {

GraphExecutor::GraphExecutor(const Model& model, const ExecutorOptions& options)
    : impl_(guarded([&] { return std::make_unique<Impl>(model, options); })) {}

GraphExecutor::GraphExecutor(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
GraphExecutor::GraphExecutor(GraphExecutor&&) noexcept = default;
GraphExecutor& GraphExecutor::operator=(GraphExecutor&&) noexcept = default;
GraphExecutor::~GraphExecutor() = default;

const Model& GraphExecutor::model() const { return impl_->model(); }
const ExecutorOptions& GraphExecutor::options() const { return impl_->target().options(); }

void GraphExecutor::set_input(const NameOrIndex& input, const Tensor& value) {
  impl_->call([&] { impl_->set_input(input, value, true); });
}

void GraphExecutor::set_input_zero_copy(const NameOrIndex& input, const Tensor& value) {
  impl_->call([&] { impl_->set_input(input, value, false); });
}

void GraphExecutor::set_output_zero_copy(const NameOrIndex& output, const Tensor& destination) {
  impl_->call([&] { impl_->bind_output(output, destination); });
}

void GraphExecutor::keep_outputs_on_device(bool keep) {
  impl_->call([&] { impl_->keep_outputs_on_device(keep); });
}

void GraphExecutor::set_stream(std::uintptr_t stream) { impl_->set_stream(stream); }

void GraphExecutor::load_params(const TensorMap& params) {
  impl_->call([&] { impl_->load_params(params, true); });
}

void GraphExecutor::load_params(const std::filesystem::path& path) {
  impl_->call([&] {
    const TensorMap params = map_tensors(path);
    within(path.string(), [&] { impl_->load_params(params, false); });
  });
}

void GraphExecutor::run() {
  impl_->call([&] {
    impl_->advance();
    impl_->target().tuning().warn_of_unused();
  });
}

void GraphExecutor::run_calls(int count) {
  if (count < 1) throw invalid("calls: expected 1 or more, found {}", count);
  for (int call = 0; call < count; ++call) within(strf("call {}", call), [&] { run(); });
}

void GraphExecutor::reset_state() {
  impl_->call([&] { impl_->reset_state(); });
}

Tensor GraphExecutor::decode(int tokens) {
  if (tokens < 1) throw invalid("decode: expected 1 token or more, found {}", tokens);
  return impl_->call([&] {
    Calls calls(*impl_, {.decode = tokens});
    calls.run_until(tokens, false);
    return calls.top_tokens();
  });
}

void GraphExecutor::flush_checkpoints() {
  impl_->call([&] { impl_->target().checkpoints().flush(); });
}

Tensor GraphExecutor::get_output(const NameOrIndex& output) {
  return impl_->call([&] { return impl_->output(impl_->output_index(output)).clone(); });
}

Tensor GraphExecutor::get_output_zero_copy(const NameOrIndex& output) {
  return impl_->call([&] { return impl_->output_in_place(impl_->output_index(output)); });
}

Tensor GraphExecutor::get_input(const NameOrIndex& input) const {
  return impl_->call([&] { return impl_->input(input); });
}

}  // namespace opscope
