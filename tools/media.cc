#include "media.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>

#include "codecs/codecs.h"
#include "kernels/backend.h"
#include "runtime/files.h"
#include "runtime/strided.h"
#include "runtime/tensor_stats.h"
#include "terminal.h"
#include "vectors/small_graph.h"

namespace opscope::command {
namespace {

const Codecs& codecs() {
  static const Codecs* const loaded = [] {
    const std::filesystem::path path = module_path("libopscope_codecs.so");
    if (!std::filesystem::exists(path))
      throw unsupported("opscope was built without its readers for images and sounds");
    void* module = dlopen(path.c_str(), RTLD_NOW);
    const void* found = module ? dlsym(module, "opscope_codecs") : nullptr;
    if (!found) throw unsupported("the readers for images and sounds: {}", std::string(dlerror()));
    return static_cast<const Codecs*>(found);
  }();
  return *loaded;
}

bool is_jpeg(std::string_view content) { return content.starts_with("\xFF\xD8\xFF"); }
bool is_png(std::string_view content) { return content.starts_with("\x89PNG"); }
bool is_wav(std::string_view content) {
  return content.size() >= 12 && content.substr(8, 4) == "WAVE" &&
         (content.starts_with("RIF") || content.starts_with("RF64"));
}

/// "0.5", "0.48,0.46,0.41" or "1/255".
std::vector<double> parse_terms(const std::string& text) {
  std::vector<double> terms;
  for (std::string_view term : split(text, ',')) {
    term.remove_prefix(std::min(term.find_first_not_of(' '), term.size()));
    const std::size_t slash = term.find('/');
    const double over =
        slash == std::string::npos ? 1 : number_in<double>(term.substr(slash + 1)).value_or(NAN);
    terms.push_back(number_in<double>(term.substr(0, slash)).value_or(NAN) / over);
  }
  if ((terms.size() != 1 && terms.size() != 3) ||
      !std::ranges::all_of(terms, [](double term) { return std::isfinite(term); }))
    throw invalid("expected one number or three, such as 0.5 or 1/255; found '{}'", text);
  return terms;
}

/// The declared sizes of an input's last three axes, as channels, height and width.
struct ImageShape {
  ImageShape(const TensorInfo& input, const MediaOptions& options) {
    const std::vector<Dim> dims = input.shape.value_or(std::vector<Dim>(4));
    rank = static_cast<int>(dims.size());
    if (rank < 3)
      throw invalid("input '{}' is {}; expected 3 axes or more for an image", input.name,
                    to_string(input));
    const auto has_channels = [&](int axis) {
      return dims[axis].size == 1 || dims[axis].size == 3 || dims[axis].size == 4;
    };
    if (options.layout == MediaOptions::kFound &&
        has_channels(rank - 3) == has_channels(rank - 1)) {
      throw invalid("input '{}' is {}, which leaves the channels' axis open; give --image-layout",
                    input.name, to_string(input));
    }
    is_planar = options.layout == MediaOptions::kFound
                    ? has_channels(rank - 3)
                    : options.layout == MediaOptions::kChannelsFirst;
    const int axis = is_planar ? rank - 3 : rank - 1;
    channels = dims[axis].size < 0 ? 3 : dims[axis].size;
    if (dims[axis].size >= 0 && !has_channels(axis))
      throw invalid("input '{}' would have {} channels; expected 1, 3 or 4", input.name, channels);
    size = {dims[rank - (is_planar ? 2 : 3)].size, dims[rank - (is_planar ? 1 : 2)].size};
    if (!options.size.empty()) size = options.size;
  }

  int rank = 0;
  bool is_planar = true;
  int64_t channels = 3;
  Shape size;  ///< Negative where it is open.
};

/// As it is meant to be seen.
Strided upright(const Picture& picture) {
  Strided view = Strided::of(picture.pixels);
  const int turn = picture.orientation >= 1 && picture.orientation <= 8 ? picture.orientation : 1;
  if (turn >= 5) {
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
  }
  const std::array flips{turn == 3 || turn == 4 || turn >= 7,
                         turn == 2 || turn == 3 || turn == 6 || turn == 7};
  for (const int axis : {0, 1}) {
    if (!flips[axis]) continue;
    view.data += (view.shape[axis] - 1) * view.strides[axis];
    view.strides[axis] = -view.strides[axis];
  }
  return view;
}

/// float32[height, width, 4] in the size that is asked for.
Tensor fitted(Strided view, Shape size, MediaOptions::Fit fit, std::vector<std::string>& done) {
  const Shape own{view.shape[0], view.shape[1]};
  for (const int axis : {0, 1}) {
    if (size[axis] >= 0) continue;
    const int64_t other = size[1 - axis] < 0 ? own[1 - axis] : size[1 - axis];
    size[axis] = std::max<int64_t>((own[axis] * other + own[1 - axis] / 2) / own[1 - axis], 1);
  }
  bool keeps_proportions = false;
  Shape kept = own;
  for (const int axis : {0, 1}) {
    const int64_t suiting = (own[1 - axis] * size[axis] + size[1 - axis] / 2) / size[1 - axis];
    kept[axis] = std::clamp<int64_t>(suiting, 1, own[axis]);
    keeps_proportions |= suiting == own[axis];
  }
  if (fit == MediaOptions::kCrop && kept != own) {
    for (const int axis : {0, 1}) {
      view.data += (own[axis] - kept[axis]) / 2 * view.strides[axis];
      view.shape[axis] = kept[axis];
    }
    done.push_back(strf("cropped to the middle {}x{}", kept[0], kept[1]));
  }
  Tensor pixels = view.dense().cast(DType::kFloat32);
  if (size == Shape{view.shape[0], view.shape[1]}) return pixels;
  const bool stretches = fit != MediaOptions::kCrop && !keeps_proportions;
  done.push_back(strf("{} to {}x{}{}", stretches ? "stretched" : "resized", size[0], size[1],
                      stretches && fit == MediaOptions::kUnstated ? " (see --image-fit)" : ""));
  return apply_op("Resize", {pixels, {}, {}, Tensor::from<int64_t>({3}, {size[0], size[1], 4})},
                  {{"mode", "linear"}, {"antialias", 1}, {"exclude_outside", 1}});
}

std::string terms_text(const std::vector<double>& terms) {
  std::vector<std::string> each;
  each.reserve(terms.size());
  for (const double term : terms) each.push_back(strf("{:.4g}", term));
  return join(each, ",");
}

Tensor image_input(const Picture& picture, const TensorInfo& input, const MediaOptions& options,
                   std::vector<std::string>& done) {
  const ImageShape wanted(input, options);
  const Strided view = upright(picture);
  done.push_back(strf("a {}x{} image{}", view.shape[0], view.shape[1],
                      picture.orientation > 1 ? " once it is turned upright" : ""));
  const Tensor pixels = fitted(view, wanted.size, options.fit, done);
  const int64_t channels = wanted.channels;
  done.emplace_back(channels == 1 ? "grey" : options.bgr ? "BGR" : "RGB");
  done.back() += channels == 4 ? "A" : "";

  const bool are_floats = is_float(input.dtype);
  const std::vector<double> scale =
      options.scale.empty() ? std::vector{are_floats ? 1.0 / 255 : 1} : options.scale;
  if (options.scale.empty() && options.mean.empty() && options.deviation.empty()) {
    done.push_back(strf("from 0 to {} (see --image-mean)", are_floats ? 1 : 255));
  } else {
    done.push_back("times " + terms_text(scale));
  }
  if (!options.mean.empty()) done.push_back("less " + terms_text(options.mean));
  if (!options.deviation.empty()) done.push_back("over " + terms_text(options.deviation));
  if (options.scale.empty() && are_floats &&
      std::ranges::any_of(options.mean, [](double mean) { return mean > 1; }))
    throw invalid(
        "--image-mean is above 1, and pixels are from 0 to 1 by default; give --image-scale");
  const auto term = [&](const std::vector<double>& terms, int64_t channel, double otherwise) {
    if (terms.size() > 1 && channels != 3)
      throw invalid("expected one mean, scale and deviation for {} channels, found three",
                    channels);
    return terms.empty() ? otherwise : terms[terms.size() == 1 ? 0 : channel];
  };

  const int64_t count = pixels.size() / 4;
  Shape shape(wanted.rank - 3, 1);
  shape.insert(shape.end(), pixels.shape().begin(), pixels.shape().end() - 1);
  shape.insert(wanted.is_planar ? shape.end() - 2 : shape.end(), channels);
  Tensor values(DType::kFloat64, shape);
  for (int64_t c = 0; c < channels; ++c) {
    const double factor = term(scale, c, 1);
    const double mean = term(options.mean, c, 0);
    const double deviation = term(options.deviation, c, 1);
    if (deviation == 0) throw invalid("--image-std: expected no 0, found one");
    for (int64_t i = 0; i < count; ++i) {
      const float* rgb = pixels.data<float>().data() + 4 * i;
      const double level = channels == 1 ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]
                                         : rgb[options.bgr && c < 3 ? 2 - c : c];
      const double value = (level * factor - mean) / deviation;
      values.data<double>()[wanted.is_planar ? c * count + i : i * channels + c] =
          are_floats ? value : std::round(value);
    }
  }
  Tensor result = values.cast(input.dtype);
  for (int64_t i = 0; i < result.size() && !are_floats; ++i) {
    if (value_at(result, i) == value_at(values, i)) continue;
    throw invalid("a pixel of {} does not fit {}; --image-mean 128 shifts them",
                  value_at(values, i), input.dtype);
  }
  return result;
}

Tensor sound_input(const Sound& sound, const TensorInfo& input, const MediaOptions& options,
                   std::vector<std::string>& done) {
  const int64_t frames = sound.samples.shape()[0];
  const int64_t channels = sound.samples.shape()[1];
  if (options.rate != 0 && options.rate != sound.rate)
    throw invalid("expected {} Hz, found {}; opscope does not resample", options.rate, sound.rate);
  options.rate = sound.rate;
  done.push_back(strf("{} at {} Hz", count_of(frames, "sample"), sound.rate));
  const std::vector<Dim> dims = input.shape.value_or(std::vector<Dim>(1));
  const auto rank = static_cast<int>(dims.size());
  Tensor samples = sound.samples;
  if (options.channel == "mean") {
    samples = apply_op("ReduceMean", {samples, Tensor::from<int64_t>({1}, {1})});
    done.push_back("the mean of " + count_of(channels, "channel"));
  } else if (!options.channel.empty()) {
    const int64_t index = number_in<int64_t>(options.channel).value_or(-1);
    if (index < 0 || index >= channels)
      throw invalid("--audio-channel: expected mean, or 0 to {}; found '{}'", channels - 1,
                    options.channel);
    samples = apply_op("Gather", {samples, Tensor::from<int64_t>({1}, {index})}, {{"axis", 1}});
    done.push_back("channel " + options.channel);
  }
  const int64_t kept = samples.shape()[1];

  // Time is the last axis, unless that is the channels'.
  const bool interleaves = rank > 1 && dims.back().size == kept;
  if (rank == 0 || (kept > 1 && !interleaves && (rank == 1 || dims[rank - 2].size != kept))) {
    throw invalid("input '{}' is {}, and the sound has {}{}", input.name, to_string(input),
                  count_of(kept, "channel"), kept > 1 ? "; give --audio-channel 0 or mean" : "");
  }
  Shape shape(rank, 1);
  if (rank > 1) shape[rank - 2] = interleaves ? frames : kept;
  shape.back() = interleaves ? kept : frames;
  samples = reshaped(interleaves ? samples : transposed(samples, {1, 0}), shape);
  if (is_float(input.dtype)) return samples.cast(input.dtype);
  if (input.dtype != DType::kInt16)
    throw invalid("input '{}' is {}; expected floats or int16 for a sound", input.name,
                  input.dtype);
  for (float& sample : samples.data<float>())
    sample = std::clamp(std::round(sample * 32768), -32768.0F, 32767.0F);
  return samples.cast(input.dtype);
}

}  // namespace

Shape parse_shape(std::string sizes) {
  std::erase_if(sizes, [](char c) { return c == '[' || c == ']' || c == ' '; });
  std::ranges::replace_if(sizes, [](char c) { return c == ',' || c == 'X'; }, 'x');
  Shape shape;
  for (const std::string_view text : split(sizes, 'x')) {
    shape.push_back(number_in<int64_t>(text).value_or(-1));
    if (shape.back() < 0) throw invalid("expected a size, found '{}'", text);
  }
  return shape;
}

void MediaOptions::declare(CommandLine& line) {
  line.text("--image-size", "HxW", "What to resize an image to; by default the input's size",
            [this](const std::string& text) {
              size = within("--image-size", [&] { return parse_shape(text); });
              if (size.size() == 1) size.push_back(size[0]);
              if (size.size() != 2 || element_count(size) == 0)
                throw invalid("--image-size: expected the form 224x224, found '{}'", text);
            });
  line.choice("--image-fit", {"stretch", "crop"}, "If its proportions differ (stretch)",
              [this](int index) { fit = index == 0 ? kStretch : kCrop; });
  line.choice("--image-layout", {"nchw", "nhwc"}, "If the input's shape leaves it open",
              [this](int index) { layout = index == 0 ? kChannelsFirst : kChannelsLast; });
  line.flag("--image-bgr", "Blue first", bgr);
  const auto terms = [&](const char* name, const char* help, std::vector<double>& values) {
    line.text(name, "X[,X,X]", help, [name, &values](const std::string& text) {
      values = within(name, [&] { return parse_terms(text); });
    });
  };
  terms("--image-scale", "What pixels are multiplied by (1/255, or 1 for integers)", scale);
  terms("--image-mean", "What is then taken from them", mean);
  terms("--image-std", "What they are then divided by", deviation);
  line.text("--audio-channel", "N|mean", "Which of a sound's channels to use", channel);
  line.number("--sample-rate", "That sounds must have, and that -o FILE.wav gets", rate, 1);
}

bool is_media(std::string_view content) {
  return is_jpeg(content) || is_png(content) || is_wav(content);
}

Tensor read_media(std::string_view content, const TensorInfo& input, const MediaOptions& options) {
  std::vector<std::string> done;
  Tensor tensor =
      is_wav(content)
          ? sound_input(codecs().read_wav(content), input, options, done)
          : image_input((is_png(content) ? codecs().read_png : codecs().read_jpeg)(content), input,
                        options, done);
  notice(strf("read input '{}' as {}: {}", input.name, tensor.type(), join(done, ", ")));
  return tensor;
}

std::string write_sound(const std::string& path, const Tensor& samples, int rate) {
  Shape shape = samples.shape();
  std::erase(shape, 1);
  if (shape.size() < 2) shape = {samples.size(), 1};
  const bool are_levels = samples.dtype() == DType::kInt16;
  if (shape.size() > 2 || std::min(shape[0], shape[1]) > 2 ||
      !(are_levels || is_float(samples.dtype()))) {
    throw invalid("{}: expected one or two channels of floats or int16, found {}", path,
                  samples.type());
  }
  Tensor floats = reshaped(samples.cast(DType::kFloat32), shape);
  if (shape[1] > 2) floats = transposed(floats, {1, 0});
  int64_t clipped = 0;
  for (float& sample : floats.data<float>()) {
    if (std::isnan(sample))
      throw invalid("{}: the sound holds NaN; opscope check finds its source", path);
    sample /= are_levels ? 32768 : 1;
    clipped += std::abs(sample) > 1 ? 1 : 0;
  }
  write_file(path, codecs().write_wav({floats, rate}));
  const int64_t frames = floats.shape()[0];
  return strf("{:.2f} s at {} Hz{}", static_cast<double>(frames) / rate, rate,
              clipped > 0 ? strf(", with {} clipped,", count_of(clipped, "sample")) : "");
}

}  // namespace opscope::command
