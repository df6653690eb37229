#include "executor/state/calls.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "executor/input_tools.h"
#include "executor/state/variants.h"
#include "graph/dims.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/simd/simd.h"
#include "runtime/elements.h"
#include "runtime/log.h"

namespace opscope {
namespace {

/// Copies all of `from` to the start of each of `to`'s axes.
void copy_to_corner(const Strided& from, const Tensor& to) {
  StridedCopy(size_of(from.dtype), from.shape, from.strides, row_major(to.shape()))(from.data,
                                                                                    to.raw_data());
}

/// Some of a tensor's bytes, on the same side.
Tensor part_of(const Tensor& whole, int64_t offset, const TensorType& type) {
  const void* data = static_cast<const std::byte*>(whole.address()) + offset;
  const std::optional<int> device = whole.device();
  return device ? Tensor::borrow_on_device(*device, type.dtype, type.shape, data, whole.owner())
                : Tensor::borrow(type.dtype, type.shape, data, whole.owner());
}

int call_count(const Calls::Options& options) {
  check_not_negative("calls", options.calls);
  check_not_negative("decode", options.decode);
  if ((options.calls > 0) == (options.decode > 0)) {
    throw invalid("expected a number of calls or of tokens to decode, found {}",
                  options.calls > 0 ? "both" : "neither");
  }
  return options.calls + options.decode;
}

}  // namespace

int64_t top_token(std::span<const float> logits) {
  const float top = row_kernels().extreme(Binary::kMax, logits.data(), std::ssize(logits));
  if (std::isnan(top))
    return std::ranges::find_if(logits, [](float x) { return std::isnan(x); }) - logits.begin();
  return std::ranges::find(logits, top) - logits.begin();
}

Calls::Calls(Executor& source, Options options)
    : source_(source),
      model_(source.model().impl().exact ? *source.model().impl().exact : source.model()),
      options_(std::move(options)),
      count_(call_count(options_)),
      start_(source.next_inputs()),
      phases_{{{model_}, {model_}}} {
  if (source.runner().graph().inputs.size() > model_.inputs().size()) {
    throw invalid(
        "a replaced tensor holds for one call; expected none in a series of them (load_params "
        "replaces weights)");
  }
  const StatePatterns& patterns = source.target().options().state;
  std::optional<Decoder> decoder;
  if (options_.decode > 0) decoder = find_decoder(model_, patterns);
  state_ = decoder ? decoder->state : state_pairs(model_, patterns);
  std::vector<int> own;  // The inputs that need not be set.
  own.reserve(state_.size());
  for (const StatePair& pair : state_) own.push_back(pair.input);
  if (decoder)
    own.insert(own.end(),
               {decoder->mask, decoder->positions, decoder->cache_positions, decoder->has_past});
  complete_inputs(model_, own, {.state = patterns, .decodes = decoder.has_value()}, start_);

  if (decoder) {
    feed_ = std::make_unique<Feed>(model_, *decoder, start_, count_);
    phases_[0].model =
        without_copies(with_branch(model_, decoder->has_past, feed_->past(0) > 0), state_);
    if (!options_.all_logits && feed_->tokens(0) > 1)
      phases_[0].model = with_one_token(phases_[0].model, decoder->logits);
    top_tokens_ = Tensor(DType::kInt64, {feed_->batch(), count_});
    latest_.resize(feed_->batch());
  }
  restart();
}

void Calls::restart() {
  index_ = 0;
  is_in_buffers_ = false;
  values_ = start_;
  for (const StatePair& pair : state_) values_[pair.input] = start_[pair.input].clone();
}

const StatePair* Calls::growing(int input) const {
  const auto pair = std::ranges::find(state_, input, &StatePair::input);
  return pair != state_.end() && pair->axis != kNone && !pair->is_settled ? &*pair : nullptr;
}

Tensor Calls::last_token_input() const {
  return Tensor::from({feed_->batch(), 1, 1}, feed_->last_columns());
}

std::unique_ptr<Calls::Executor> Calls::make_executor(const Model& model) const {
  ExecutorOptions options = source_.target().options();
  options.state.clear();
  std::unique_ptr<Executor> executor =
      options_.make ? options_.make(model, options) : std::make_unique<Executor>(model, options);
  executor->take_weights(source_);
  return executor;
}

Shapes Calls::shapes_after(const Model& model, int64_t past) const {
  Shapes shapes;
  for (int input = 0; input < std::ssize(values_); ++input) {
    shapes.push_back(feed_->fills(input) ? feed_->shape(input, past, feed_->tokens(index_))
                                         : values_[input].shape());
    if (const StatePair* pair = growing(input)) shapes.back()[pair->axis] = past;
  }
  if (model.inputs().size() > shapes.size()) shapes.push_back(last_token_input().shape());
  return shapes;
}

void Calls::open(Phase& phase) {
  if (&phase == &phases_[1])
    phase.model = without_copies(with_branch(model_, feed_->decoder().has_past, true), state_);
  const bool grows = feed_ && std::ranges::any_of(state_, [&](const StatePair& pair) {
                       return growing(pair.input);
                     });
  // An export's prompt needs a mask of all its tokens by all, which only a plan makes fast.
  if (grows && options_.in_place && (index_ > 0 || feed_->decoder().pads_on_the_right)) {
    try {
      return open_in_place(phase);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidInput && error.code() != ErrorCode::kUnsupported)
        throw;
      phase.growth.reset();
      if (index_ > 0) why_replanned_ = error.what();
    }
  }
  if (index_ > 0 && !why_replanned_.empty())
    log_at(LogLevel::kWarn, "each token gets a plan of its own, and a copy of the cache: {}",
           why_replanned_);
  phase.executor = make_executor(phase.model);
}

void Calls::open_in_place(Phase& phase) {
  const ExecutorOptions& options = source_.target().options();
  if (options.kernels != Kernels::kFast || options.emulate != Precision::kFp32)
    throw unsupported("only the fast kernels grow a cache in place");
  const int64_t tokens = feed_->tokens(index_);
  phase.growth = std::make_unique<Growth>(
      phase.model, feed_->decoder(), [&](int64_t past) { return shapes_after(phase.model, past); },
      tokens, feed_->past(index_), index_ == 0 ? 0 : feed_->past(count_ - 1));
  const Growth& growth = *phase.growth;
  if (index_ == 0 && growth.has_cuts()) throw unsupported("the prompt has a mask to be worked out");
  if (!fill_) {
    // Odd, so that it is unlike the sizes inside composite ops too.
    fill_ =
        std::make_shared<CacheFill>(CacheFill{(std::max<int64_t>(feed_->past(count_), 4) + 1) | 1});
    while (growth.has_size(fill_->capacity)) fill_->capacity += 2;
    allocate_caches();
  }
  if (growth.has_size(fill_->capacity)) throw unsupported("another tensor is as long as the cache");

  phase.executor = make_executor(growth.model());
  phase.executor->grow_in_place(fill_);
  fill_->past = feed_->past(index_);
  const Target& target = phase.executor->target();
  phase.inputs.clear();
  const Shapes shapes = shapes_after(phase.model, fill_->capacity - tokens);
  // No kernel reads a past, which lies in its present already. So all share memory that stays
  // unused.
  std::size_t most = 0;
  for (const auto& entry : buffers_) most = std::max(most, entry.second.byte_size());
  const Shape length{static_cast<int64_t>(most)};
  const Tensor unused = cache_side() == kDevice
                            ? target.allocate_tensor({DType::kUInt8, length}, kDevice)
                            : untouched_zeros(DType::kUInt8, length);
  for (int input = 0; input < std::ssize(values_); ++input) {
    const DType dtype = model_.inputs()[input].dtype;
    Tensor& own = phase.inputs.emplace_back(
        feed_->fills(input) ? target.allocate_tensor({dtype, shapes[input]}) : values_[input]);
    if (const StatePair* pair = growing(input)) {
      own = part_of(unused, 0, {dtype, shapes[input]});
      phase.executor->bind_output(pair->output, buffers_.at(input));
    }
  }
  if (shapes.size() > values_.size()) phase.inputs.push_back(last_token_input());
  for (const TensorType& type : growth.cut_types(fill_->capacity - tokens))
    phase.inputs.push_back(target.allocate_tensor(type));
  for (int input = 0; input < std::ssize(phase.inputs); ++input) {
    if (phase.inputs[input].defined()) phase.executor->set_input(input, phase.inputs[input], false);
  }
  growth.check(phase.executor->runner().bind(0), fill_->capacity);
}

/// In one block, which gets huge pages.
void Calls::allocate_caches() {
  std::vector<std::pair<int, TensorType>> types;
  const auto padded = [](const TensorType& type) {
    return round_up(static_cast<int64_t>(byte_count(type)), kDeviceAlignment);
  };
  int64_t bytes = 0;
  for (const StatePair& pair : state_) {
    if (!growing(pair.input)) continue;
    TensorType& type = types.emplace_back(pair.input, values_[pair.input].type()).second;
    type.shape[pair.axis] = fill_->capacity;
    bytes += padded(type);
  }
  const Target& target = source_.target();
  const Tensor memory = target.allocate_tensor({DType::kUInt8, {bytes}}, cache_side());
  for (int64_t next = 0; const auto& [input, type] : types)
    buffers_[input] = part_of(memory, std::exchange(next, next + padded(type)), type);
  if (!target.device()) return;
  fill_on_device_ = target.allocate(kDevice, 2 * sizeof(int64_t));
  fill_->on_device = fill_on_device_.get();
}

void Calls::move_caches(bool into_buffers) {
  if (std::exchange(is_in_buffers_, into_buffers) == into_buffers) return;
  const Target& target = source_.target();
  const bool has_past = feed_->past(index_) > 0;
  for (const auto& [input, stored] : buffers_) {
    const Tensor buffer = side_of(stored) == kHost    ? stored
                          : has_past && !into_buffers ? target.on(kHost, stored)
                                                      : uninitialized(stored.type());
    Strided filled = Strided::of(buffer);
    filled.shape[growing(input)->axis] = feed_->past(index_);
    if (into_buffers && values_[input].shape() != filled.shape) {
      throw invalid("state '{}' has the shape {}; expected {}", model_.inputs()[input].name,
                    values_[input].shape(), filled.shape);
    }
    if (into_buffers && has_past) {
      copy_to_corner(Strided::of(values_[input]), buffer);
      target.copy(buffer, stored);
    }
    filled.shape[growing(input)->axis] = into_buffers ? 0 : feed_->past(index_);
    values_[input] = filled.copy();
  }
}

void Calls::prepare_in_place(Phase& phase) {
  fill_->past = feed_->past(index_);
  fill_->total = feed_->past(index_ + 1);
  if (Device* device = phase.executor->target().device())
    device->upload(fill_on_device_.get(), &fill_->past, 2 * sizeof(int64_t));
  for (int input = 0; input < std::ssize(values_); ++input) {
    if (feed_->fills(input)) {
      feed_->write(input, index_, phase.inputs[input]);
    } else if (!buffers_.contains(input) &&
               phase.inputs[input].raw_data() != values_[input].raw_data()) {
      phase.executor->set_input(input, phase.inputs[input] = values_[input], false);
    }
  }
  if (!phase.growth->has_cuts()) return;
  std::vector<Tensor> inputs = values_;
  if (const int mask = feed_->decoder().mask; mask != kNone)
    feed_->write(
        mask, index_,
        inputs[mask] = uninitialized({inputs[mask].dtype(), feed_->shape(mask, fill_->past, 1)}));
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (feed_->fills(input) && input != feed_->decoder().mask) inputs[input] = phase.inputs[input];
  }
  const std::vector<Constant> cuts = phase.growth->cut_values(fill_->past, inputs);
  for (auto to = phase.inputs.end() - std::ssize(cuts); const Constant& cut : cuts) {
    // Beyond the fill a mask is closed, whatever an earlier generation left there.
    for (int64_t i = 0; index_ == 1 && i < to->size(); ++i)
      store_element<double>(to->dtype(), to->raw_data(), i, is_float(to->dtype()) ? -INFINITY : 0);
    copy_to_corner(*cut, *to++);
  }
}

Calls::Executor& Calls::prepare() {
  Phase& own = phase();
  if (!own.executor) open(own);
  move_caches(own.growth != nullptr);
  if (own.growth) {
    prepare_in_place(own);
    return *own.executor;
  }
  for (int input = 0; input < std::ssize(values_); ++input) {
    if (feed_ && feed_->fills(input)) {
      values_[input] = uninitialized(
          {start_[input].dtype(), feed_->shape(input, feed_->past(index_), feed_->tokens(index_))});
      feed_->write(input, index_, values_[input]);
    }
    if (values_[input].defined()) own.executor->set_input(input, values_[input], false);
  }
  if (own.model.inputs().size() > values_.size())
    own.executor->set_input(values_.size(), last_token_input(), true);
  return *own.executor;
}

const Tensor& Calls::output(int index) {
  const Runner& runner = phase().executor->runner();
  const ValueId id = runner.graph().outputs[index];
  if (!runner.program().constants[id]) return runner.frame().held(id);
  return phase().constant_output = runner.frame().output(index);
}

void Calls::keep_state() {
  for (const StatePair& pair : state_) {
    if ((pair.is_settled && feed_->past(index_) > 0) ||
        (is_in_buffers_ && buffers_.contains(pair.input)))
      continue;
    carry_state(model_, pair, output(pair.output), values_[pair.input]);
  }
}

std::span<const float> Calls::logits_in(const Tensor& logits, int64_t row,
                                        std::vector<float>& buffer) const {
  const int64_t size = logits.shape().empty() ? 0 : logits.shape().back();
  const int64_t columns = size == 0 ? 0 : logits.size() / size / feed_->batch();
  if (logits.size() != feed_->batch() * columns * size ||
      (columns != 1 && columns != feed_->tokens(index_))) {
    throw invalid("output '{}': expected logits of [{},{},vocabulary], found {}",
                  model_.outputs()[feed_->decoder().logits].name, feed_->batch(),
                  feed_->tokens(index_), logits.shape());
  }
  const int64_t first = (row * columns + (columns == 1 ? 0 : feed_->last_columns()[row])) * size;
  if (logits.dtype() == DType::kFloat32) return logits.data<float>().subspan(first, size);
  buffer.resize(size);
  convert_run(logits.dtype(),
              static_cast<const char*>(logits.raw_data()) + first * size_of(logits.dtype()),
              DType::kFloat32, buffer.data(), size);
  return buffer;
}

void Calls::finish(std::span<const int64_t> tokens) {
  for (int64_t row = 0; feed_ && row < feed_->batch(); ++row) {
    latest_[row] = top_token(logits_in(output(feed_->decoder().logits), row, logits_));
    top_tokens_.data<int64_t>()[row * count_ + index_] = latest_[row];
  }
  if (feed_) feed_->follow(index_, tokens.empty() ? latest_ : tokens);
  keep_state();
  ++index_;
}

void Calls::run_until(int call, bool replay) {
  while (index_ < call) {
    in_call([&] {
      prepare().run({.replay = replay});
      finish();
    });
  }
}

}  // namespace opscope
