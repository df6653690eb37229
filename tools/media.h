// Images and sounds as a model's inputs, and a sound as its output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command_line.h"
#include "opscope/model.h"

namespace opscope::command {

struct MediaOptions {
  enum Layout { kFound, kChannelsFirst, kChannelsLast };
  enum Fit { kUnstated, kStretch, kCrop };

  Shape size;  ///< Height and width, if given.
  Layout layout = kFound;
  Fit fit = kUnstated;
  bool bgr = false;
  std::vector<double> scale;  ///< Each of these three has no value, one, or one for each channel.
  std::vector<double> mean;
  std::vector<double> deviation;

  std::string channel;   ///< A number, or "mean".
  mutable int rate = 0;  ///< As given, or as the first sound has it.

  void declare(CommandLine& line);
};

/// By its first bytes.
bool is_media(std::string_view content);

/// With a notice of what was done to it.
Tensor read_media(std::string_view content, const TensorInfo& input, const MediaOptions& options);

/// Returns what it wrote, in words.
std::string write_sound(const std::string& path, const Tensor& samples, int rate);

/// "1x3x8x8" or "[1, 3, 8, 8]".
Shape parse_shape(std::string sizes);

}  // namespace opscope::command
