#include "debug/numerics/rounding.h"

#include <cmath>

#include "runtime/tensor_stats.h"
#include "runtime/text.h"

namespace opscope {

std::string bias_in(const Tensor& quantized, const Tensor& original, double level) {
  constexpr double kLeastBias = 0.1;  // As a share of the original's root mean square.
  constexpr double kSigmas = 4;
  double count = 0;
  double signal = 0;
  double noise = 0;
  double offset = 0;
  double along = 0;
  Chunk our_chunk;
  Chunk their_chunk;
  for (int64_t first = 0; first < original.size(); first += Chunk::kSize) {
    const std::span<const double> a = our_chunk.read(quantized, first);
    const std::span<const double> b = their_chunk.read(original, first);
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (!std::isfinite(a[i] - b[i]) || std::min(a[i], b[i]) <= kMaskedInHalf) continue;
      ++count;
      signal += b[i] * b[i];
      noise += (a[i] - b[i]) * (a[i] - b[i]);
      offset += a[i] - b[i];
      along += (a[i] - b[i]) * b[i];
    }
  }
  if (signal == 0) return "";
  const double size = std::sqrt(signal / count);
  const double chance = kSigmas * std::sqrt(noise / count / count);
  const double most = kLeastBias * size + level / 2 + chance;
  if (std::abs(along / signal) * size > most) {
    return strf(
        "its result is {:.3g} times the original's, as a wrong scale or a clipped range gives",
        1 + along / signal);
  }
  if (std::abs(offset / count) <= most) return "";
  return strf("its result is off by {:.3g} on average, as a wrong zero point gives",
              offset / count);
}

}  // namespace opscope
