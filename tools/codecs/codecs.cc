#include "codecs.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <sndfile.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstring>

#include "runtime/errors.h"
#include "runtime/memory.h"

namespace opscope::command {
namespace {

const unsigned char* bytes_of(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

int orientation_of(std::string_view jpeg) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(bytes_of(jpeg), static_cast<unsigned>(jpeg.size())), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  return entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2
             ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get()))
             : 1;
}

Picture read_jpeg(std::string_view file) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0)
      throw invalid("cannot decode this JPEG: {}", std::string(tjGetErrorStr2(decoder.get())));
  };
  int width = 0;
  int height = 0;
  int unused = 0;
  check(tjDecompressHeader3(decoder.get(), bytes_of(file), file.size(), &width, &height, &unused,
                            &unused));
  if (width == 0) throw invalid("cannot decode this JPEG: it holds no image");
  Tensor pixels = uninitialized({DType::kUInt8, {height, width, 4}});
  check(tjDecompress2(decoder.get(), bytes_of(file), file.size(),
                      pixels.data<std::uint8_t>().data(), width, 0, height, TJPF_RGBA,
                      TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return {pixels, orientation_of(file)};
}

Picture read_png(std::string_view file) {
  struct Decoder {
    png_structp png;
    png_infop info = png_create_info_struct(png);
    ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  };
  const Decoder it{png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* why) {
        throw invalid("cannot decode this PNG: {}", std::string(why));
      },
      [](png_structp, const char*) {})};
  png_set_read_fn(it.png, &file, [](png_structp png, png_bytep to, std::size_t count) {
    std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > rest.size()) png_error(png, "it ends early");
    std::memcpy(to, rest.data(), count);
    rest.remove_prefix(count);
  });
  png_read_info(it.png, it.info);
  png_set_expand(it.png);
  png_set_strip_16(it.png);
  png_set_gray_to_rgb(it.png);
  png_set_add_alpha(it.png, 0xFF, PNG_FILLER_AFTER);
  const int64_t height = png_get_image_height(it.png, it.info);
  const int64_t width = png_get_image_width(it.png, it.info);
  Tensor pixels = uninitialized({DType::kUInt8, {height, width, 4}});
  for (int pass = png_set_interlace_handling(it.png); pass > 0; --pass) {
    for (int64_t row = 0; row < height; ++row)
      png_read_row(it.png, &pixels.data<std::uint8_t>()[row * width * 4], nullptr);
  }
  return {pixels};
}

/// A file in memory, for libsndfile.
struct SoundFile {
  SoundFile(std::string_view content, int mode, SF_INFO& info) : bytes(content) {
    static SF_VIRTUAL_IO io{[](void* self) -> sf_count_t { return std::ssize(of(self).bytes); },
                            [](sf_count_t offset, int from, void* self) {
                              SoundFile& it = of(self);
                              const sf_count_t start = from == SEEK_SET   ? 0
                                                       : from == SEEK_CUR ? it.at
                                                                          : std::ssize(it.bytes);
                              return it.at = std::max<sf_count_t>(start + offset, 0);
                            },
                            [](void* to, sf_count_t count, void* self) {
                              SoundFile& it = of(self);
                              count =
                                  std::clamp<sf_count_t>(std::ssize(it.bytes) - it.at, 0, count);
                              if (count > 0) std::memcpy(to, it.bytes.data() + it.at, count);
                              it.at += count;
                              return count;
                            },
                            [](const void* from, sf_count_t count, void* self) {
                              SoundFile& it = of(self);
                              it.bytes.replace(it.at, count, static_cast<const char*>(from), count);
                              it.at += count;
                              return count;
                            },
                            [](void* self) { return of(self).at; }};
    handle.reset(sf_open_virtual(&io, mode, &info, this));
    if (!handle) throw invalid("cannot use this as WAV: {}", std::string(sf_strerror(nullptr)));
  }

  static SoundFile& of(void* self) { return *static_cast<SoundFile*>(self); }

  std::string bytes;
  sf_count_t at = 0;
  std::unique_ptr<SNDFILE, decltype(&sf_close)> handle{nullptr, sf_close};
};

Sound read_wav(std::string_view content) {
  SF_INFO info{};
  const SoundFile file(content, SFM_READ, info);
  Tensor samples = uninitialized({DType::kFloat32, {info.frames, info.channels}});
  if (sf_readf_float(file.handle.get(), samples.data<float>().data(), info.frames) != info.frames)
    throw invalid("cannot use this as WAV: it ends before its {} samples", info.frames);
  return {samples, info.samplerate};
}

std::string write_wav(const Sound& sound) {
  SF_INFO info{};
  info.samplerate = sound.rate;
  info.channels = static_cast<int>(sound.samples.shape()[1]);
  info.format = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
  SoundFile file("", SFM_WRITE, info);
  sf_command(file.handle.get(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
  sf_writef_float(file.handle.get(), sound.samples.data<float>().data(), sound.samples.shape()[0]);
  file.handle.reset();
  return std::move(file.bytes);
}

}  // namespace
}  // namespace opscope::command

extern "C" const opscope::command::Codecs opscope_codecs{
    opscope::command::read_jpeg, opscope::command::read_png, opscope::command::read_wav,
    opscope::command::write_wav};
