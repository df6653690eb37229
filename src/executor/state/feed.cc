#include "executor/state/feed.h"

#include <algorithm>
#include <cstring>

#include "runtime/elements.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

int64_t integer_at(const Tensor& tensor, int64_t row, int64_t column) {
  return load_element<int64_t>(tensor.dtype(), tensor.raw_data(),
                               row * tensor.shape().back() + column);
}

}  // namespace

Feed::Feed(const Model& model, Decoder decoder, const std::vector<Tensor>& inputs, int calls)
    : decoder_(std::move(decoder)) {
  std::map<std::string, Shape> shapes;
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (inputs[input].defined()) shapes[model.inputs()[input].name] = inputs[input].shape();
    if (fills(input)) first_[input] = inputs[input].clone();
  }
  const Shape& prompt = first_[decoder_.tokens].shape();
  if (prompt.size() != 2 || first_[decoder_.tokens].size() == 0) {
    throw invalid(
        "input '{}': expected a prompt of [batch, tokens], with one of each at least; found {}",
        model.inputs()[decoder_.tokens].name, prompt);
  }
  batch_ = prompt[0];
  prompt_ = prompt[1];
  first_past_ = decoder_.past_length(model, shapes);
  if (decoder_.mask != kNone) {
    if (const auto& dims = model.inputs()[decoder_.mask].shape)
      mask_length_ = std::max<int64_t>(dims->back().size, 0);
  }

  const int64_t most = most_positions(model, decoder_);
  const int64_t needed = past(calls);
  if (most > 0 && needed > most) {
    throw invalid("{}a prompt of {}{} needs {} positions, and the model has {}",
                  first_past_ > 0 ? strf("after a past of {}, ", first_past_) : "",
                  count_of(prompt_, "token"),
                  past(1) > most ? "" : strf(" with {} to follow", calls),
                  past(1) > most ? past(1) : needed, most);
  }
  for (const auto& [input, given] : first_) {
    if (input == decoder_.has_past || given.shape() == shape(input, first_past_, prompt_)) continue;
    throw invalid(
        "input '{}': expected the shape {}, for a prompt of {} after a past of {}; found {}",
        model.inputs()[input].name, shape(input, first_past_, prompt_), prompt, first_past_,
        given.shape());
  }
  for (const StatePair& pair : decoder_.state) {
    const Shape& own = inputs[pair.input].shape();
    const std::optional<std::vector<Dim>>& declared = model.inputs()[pair.input].shape;
    if (pair.axis != kNone && declared && (*declared)[0].size < 0 && own[0] != batch_) {
      throw invalid("state '{}' has the shape {}; expected the prompt's batch of {}",
                    model.inputs()[pair.input].name, own, batch_);
    }
  }
  if (decoder_.pads_on_the_right && first_past_ == 0 && decoder_.mask != kNone)
    move_padding_right();
  find_real_tokens();
  followers_.resize(element_count({calls, batch_}));
}

void Feed::find_real_tokens() {
  for (int64_t row = 0; row < batch_; ++row) {
    last_columns_.push_back(-1);
    for (int64_t column = 0; column < prompt_; ++column) {
      if (decoder_.mask != kNone &&
          integer_at(first_[decoder_.mask], row, first_past_ + column) == 0)
        continue;
      last_columns_.back() = column;
      ++prompt_tokens_;
    }
    if (last_columns_.back() < 0)
      throw invalid("expected a token in row {} of the prompt, found all of it masked", row);
  }
}

void Feed::move_padding_right() {
  const Tensor mask = first_[decoder_.mask].clone();
  for (const int input : {decoder_.tokens, decoder_.mask, decoder_.positions}) {
    if (input == kNone) continue;
    const Tensor old = first_[input].clone();
    for (int64_t row = 0; row < batch_; ++row) {
      int64_t next = row * old.shape().back();
      for (const bool is_real : {true, false}) {
        for (int64_t column = 0; column < prompt_; ++column) {
          if ((integer_at(mask, row, column) != 0) == is_real)
            store_element(old.dtype(), first_[input].raw_data(), next++,
                          integer_at(old, row, column));
        }
      }
    }
  }
}

bool Feed::fills(int input) const {
  return input == decoder_.tokens || input == decoder_.mask || input == decoder_.positions ||
         input == decoder_.cache_positions || input == decoder_.has_past;
}

Shape Feed::shape(int input, int64_t past, int64_t tokens) const {
  if (input == decoder_.has_past) return first_.at(input).shape();
  if (input == decoder_.cache_positions) return {tokens};
  if (input == decoder_.mask) return {batch_, mask_length_ > 0 ? mask_length_ : past + tokens};
  return {batch_, tokens};
}

void Feed::write(int input, int call, const Tensor& into) const {
  const Tensor& first = first_.at(input);
  const auto set = [&](int64_t at, int64_t value) {
    store_element(into.dtype(), into.raw_data(), at, value);
  };
  if (input == decoder_.mask) {
    const auto size = static_cast<int64_t>(size_of(into.dtype()));
    const int64_t length = into.shape()[1];
    std::memset(into.raw_data(), 0, into.byte_size());
    for (int64_t row = 0; row < batch_; ++row) {
      std::memcpy(static_cast<char*>(into.raw_data()) + row * length * size,
                  static_cast<const char*>(first.raw_data()) + row * first.shape()[1] * size,
                  past(1) * size);
      for (int64_t column = past(1); column < past(call + 1); ++column)
        set(row * length + column, 1);
    }
  } else if (input == decoder_.has_past) {
    for (int64_t i = 0; i < into.size(); ++i) set(i, past(call) > 0 ? 1 : 0);
  } else if (call == 0) {
    std::memcpy(into.raw_data(), first.raw_data(), first.byte_size());
  } else if (input == decoder_.cache_positions) {
    set(0, integer_at(first, 0, prompt_ - 1) + call);
  } else {
    for (int64_t row = 0; row < batch_; ++row) {
      set(row, input == decoder_.tokens ? followers_[(call - 1) * batch_ + row]
                                        : integer_at(first, row, last_columns_[row]) + call);
    }
  }
}

void Feed::follow(int call, std::span<const int64_t> tokens) {
  std::ranges::copy(tokens, followers_.begin() + call * batch_);
}

}  // namespace opscope
