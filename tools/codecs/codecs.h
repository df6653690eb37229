// What libopscope_codecs.so offers, as its symbol opscope_codecs. It is loaded with the first image
// or sound, so that other commands start without its libraries.
#pragma once

#include <string>
#include <string_view>

#include "opscope/tensor.h"

namespace opscope::command {

struct Picture {
  Tensor pixels;        ///< uint8[height, width, 4], as RGBA.
  int orientation = 1;  ///< As EXIF numbers them.
};

struct Sound {
  Tensor samples;  ///< float32[frames, channels], from -1 to 1.
  int rate = 0;
};

/// Each works on a whole file's bytes.
struct Codecs {
  Picture (*read_jpeg)(std::string_view);
  Picture (*read_png)(std::string_view);
  Sound (*read_wav)(std::string_view);
  std::string (*write_wav)(const Sound&);  ///< As 16-bit PCM, clipped.
};

}  // namespace opscope::command
