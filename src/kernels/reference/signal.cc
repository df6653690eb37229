#include <cmath>
#include <complex>
#include <numbers>

#include "graph/ops/definitions.h"
#include "kernels/reference/reference.h"

namespace opscope {
namespace {

using Signal = std::vector<std::complex<double>>;
constexpr double kTurn = 2 * std::numbers::pi;

/// Splits by the length's smallest factor. `roots` are those of unity for the longest signal.
Signal transformed(const Signal& x, const Signal& roots) {
  const std::size_t n = x.size();
  if (n < 2) return x;
  std::size_t factor = 2;
  while (n % factor != 0) ++factor;
  Signal y(n);
  for (std::size_t first = 0; first < factor; ++first) {
    Signal part(n / factor);
    for (std::size_t i = 0; i < part.size(); ++i) part[i] = x[first + i * factor];
    part = transformed(part, roots);
    for (std::size_t k = 0; k < n; ++k)
      y[k] += part[k % part.size()] * roots[k * first % n * (roots.size() / n)];
  }
  return y;
}

void run_dft(const ReferenceCall& call) {
  const Fourier f = fourier(call.op);
  const Elements x = call.in(0);
  const Elements y = call.out();
  const AxisSplit from = split_at(x.shape, f.axis);
  const AxisSplit to = split_at(y.shape, f.axis);
  const auto length = static_cast<double>(f.length);
  Signal roots(f.length);
  for (int64_t i = 0; i < f.length; ++i)
    roots[i] = std::polar(1.0, (f.inverse ? kTurn : -kTurn) * static_cast<double>(i) / length);
  const bool mirrors = f.inverse && f.one_sided;
  const int64_t lines = from.inner / x.shape.back();
  for (int64_t line = 0; line < from.outer * lines; ++line) {
    const auto at = [&](const AxisSplit& split, int64_t i) {
      return (line / lines * split.size + i) * split.inner + line % lines * (split.inner / lines);
    };
    Signal signal(f.length);
    for (int64_t i = 0; i < std::min(from.size, mirrors ? f.length / 2 + 1 : f.length); ++i) {
      signal[i] = {x.get(at(from, i)), x.shape.back() == 2 ? x.get(at(from, i) + 1) : 0};
      if (mirrors && i > 0) signal[f.length - i] = std::conj(signal[i]);
    }
    signal = transformed(signal, roots);
    for (int64_t i = 0; i < to.size; ++i) {
      if (f.inverse) signal[i] /= length;
      y.set(at(to, i), signal[i].real());
      if (!mirrors) y.set(at(to, i) + 1, signal[i].imag());
    }
  }
}

ReferenceKernel cosine_window(double a0, double a1, double a2) {
  return [=](const ReferenceCall& call) {
    const Elements y = call.out();
    const auto period = static_cast<double>(y.count() - (call.attrs().flag("periodic") ? 0 : 1));
    const bool general = call.op.opset >= 29 && call.op.op == "HammingWindow";
    const double first = general ? call.attrs().real("alpha") : a0;
    const double second = general ? call.attrs().real("beta") : a1;
    for (int64_t i = 0; i < y.count(); ++i) {
      const double angle = kTurn * static_cast<double>(i) / period;
      y.set(i, first - second * std::cos(angle) + a2 * std::cos(2 * angle));
    }
  };
}

void run_mel_weights(const ReferenceCall& call) {
  const Elements y = call.out();
  const int64_t bands = y.shape[1];
  const auto mel = [&](int input) { return 2595 * std::log10(1 + call.in(input).get(0) / 700); };
  const auto edge = [&](int64_t i) {
    const double pitch =
        mel(3) + (mel(4) - mel(3)) * static_cast<double>(i) / static_cast<double>(bands + 2);
    return std::floor((call.in(1).get(0) + 1) * 700 * (std::pow(10, pitch / 2595) - 1) /
                      call.in(2).get(0));
  };
  for (int64_t band = 0; band < bands; ++band) {
    const double peak = edge(band + 1);
    const std::array feet{edge(band), edge(band + 2)};
    for (int64_t i = 0; i < y.shape[0]; ++i) {
      const auto bin = static_cast<double>(i);
      const double foot = feet[bin < peak ? 0 : 1];
      y.set(i * bands + band,
            bin == peak ? 1 : std::max(1 - std::abs((bin - peak) / (foot - peak)), 0.0));
    }
  }
}

}  // namespace

void add_signal_references(ReferenceKernels& kernels) {
  kernels["DFT"] = run_dft;
  kernels["HannWindow"] = cosine_window(0.5, 0.5, 0);
  kernels["HammingWindow"] = cosine_window(25.0 / 46, 21.0 / 46, 0);
  kernels["BlackmanWindow"] = cosine_window(0.42, 0.5, 0.08);
  kernels["MelWeightMatrix"] = run_mel_weights;
}

}  // namespace opscope
