// What a decoder is fed on each call, besides its state: tokens, a mask and positions.
#pragma once

#include <span>

#include "executor/state/roles.h"

namespace opscope {

class Feed {
 public:
  /// `inputs` are those of the first of so many calls. Throws if they do not agree with one
  /// another, or the model has too few positions.
  Feed(const Model& model, Decoder decoder, const std::vector<Tensor>& inputs, int calls);

  const Decoder& decoder() const { return decoder_; }
  int64_t batch() const { return batch_; }
  int64_t prompt_tokens() const { return prompt_tokens_; }  ///< In all rows, without padding.

  /// How many positions a call has before it, and how many it adds.
  int64_t past(int call) const {
    return call == 0 ? first_past_ : first_past_ + prompt_ + call - 1;
  }
  int64_t tokens(int call) const { return call == 0 ? prompt_ : 1; }

  /// Whether the call's tokens, mask and so on go in this input; and then its shape.
  bool fills(int input) const;
  Shape shape(int input, int64_t past, int64_t tokens) const;

  /// A mask may have room for more, which is closed.
  void write(int input, int call, const Tensor& into) const;

  /// Of each row's last real token within the prompt.
  const std::vector<int64_t>& last_columns() const { return last_columns_; }

  /// Sets the tokens that follow a call, one for each row.
  void follow(int call, std::span<const int64_t> tokens);

 private:
  void find_real_tokens();
  void move_padding_right();

  Decoder decoder_;
  std::map<int, Tensor> first_;  // By input, for those that it fills.
  int64_t batch_ = 0;
  int64_t prompt_ = 0;
  int64_t first_past_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t mask_length_ = 0;  // If the model fixes it.
  std::vector<int64_t> last_columns_;
  std::vector<int64_t> followers_;  // [call][row]
};

}  // namespace opscope
