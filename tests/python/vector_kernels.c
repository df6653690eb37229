/* A kernel author's view of one case: plain kernels that know only the headers. It is included
 * once for each case, with M(NAME) and A(name) for that case's macros and arrays, its kind defined,
 * and CHECK as the function's name. The function returns the number of wrong outputs. */
#ifndef VECTOR_KERNELS_ONCE
#define VECTOR_KERNELS_ONCE
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { kTwice, kOnce, kWide };

static int64_t requantize(int64_t x, int32_t multiplier, int shift, int how) {
  if (how == kWide) {
    const int64_t reduced = multiplier >= 0x7fff0000 ? 0x7fff : (multiplier + 0x8000) / 0x10000;
    return ((x * reduced >> (14 - shift)) + 1) >> 1;
  }
  if (how == kOnce || shift >= 0) return ((x * multiplier >> (30 - shift)) + 1) >> 1;
  return llround(ldexp((double)(((x * multiplier >> 30) + 1) >> 1), shift));
}

static int64_t clamp(int64_t x, int low, int high) { return x < low ? low : x > high ? high : x; }

static int weight(const int8_t* weights, int index, int is_int4) {
  return is_int4 ? (((uint8_t)weights[index / 2] >> (index % 2 * 4) & 15) ^ 8) - 8 : weights[index];
}
#endif

static int CHECK(void) {
  int wrong = 0;
  for (int i = 0; i < M(DST_SIZE); ++i) {
    int64_t sum = 0;
    const int out = i % M(OUT_CH);
#if defined(CONV) || defined(DEPTHWISE_CONV) || defined(AVERAGE_POOL) || defined(MAX_POOL)
    const int pixel = i / M(OUT_CH);
    int taps = 0;
    for (int tap = 0; tap < M(FILTER_Y) * M(FILTER_X); ++tap) {
      const int y = pixel / M(OUTPUT_W) % M(OUTPUT_H) * M(STRIDE_Y) - M(PAD_Y) +
                    tap / M(FILTER_X) * M(DILATION_Y);
      const int x =
          pixel % M(OUTPUT_W) * M(STRIDE_X) - M(PAD_X) + tap % M(FILTER_X) * M(DILATION_X);
      wrong += y >= M(INPUT_H) + M(PAD_Y_WITH_OFFSET) || x >= M(INPUT_W) + M(PAD_X_WITH_OFFSET);
      if (y < 0 || y >= M(INPUT_H) || x < 0 || x >= M(INPUT_W)) continue;
      const int at =
          pixel / M(OUTPUT_W) / M(OUTPUT_H) * M(INPUT_SIZE) + (y * M(INPUT_W) + x) * M(IN_CH);
      ++taps;
#if defined(CONV)
      const int first = out * (M(IN_CH) / M(FILTER_CH)) / M(OUT_CH) * M(FILTER_CH);
      for (int c = 0; c < M(FILTER_CH); ++c)
        sum += (A(input)[at + first + c] + M(INPUT_OFFSET)) *
               weight(A(weights), (out * M(FILTER_Y) * M(FILTER_X) + tap) * M(FILTER_CH) + c, INT4);
#elif defined(DEPTHWISE_CONV)
      sum += (A(input)[at + out / M(CH_MULT)] + M(INPUT_OFFSET)) *
             weight(A(weights), tap * M(OUT_CH) + out, INT4);
#elif defined(AVERAGE_POOL)
      sum += A(input)[at + out];
#else
      if (taps == 1 || A(input)[at + out] > sum) sum = A(input)[at + out];
#endif
    }
#elif defined(FULLY_CONNECTED)
    for (int k = 0; k < M(ACCUMULATION_DEPTH); ++k)
      sum += (A(input)[i / M(OUT_CH) * M(INPUT_SIZE) + k] + M(INPUT_OFFSET)) *
             weight(A(weights), out * M(ACCUMULATION_DEPTH) + k, INT4);
#elif defined(ADD)
    const int64_t unit = 1 << M(LEFT_SHIFT);
    sum =
        requantize((A(input1)[i] + M(INPUT1_OFFSET)) * unit, M(INPUT1_MULT), M(INPUT1_SHIFT), HOW) +
        requantize((A(input2)[i] + M(INPUT2_OFFSET)) * unit, M(INPUT2_MULT), M(INPUT2_SHIFT), HOW);
#elif defined(MUL)
    sum = (A(input1)[i] + M(INPUT1_OFFSET)) * (A(input2)[i] + M(INPUT2_OFFSET));
#endif

#if defined(CONV) || defined(DEPTHWISE_CONV) || defined(FULLY_CONNECTED)
    const void* biases = A(biases);
    if (biases) sum += A(biases)[out];
    sum = requantize(sum, A(output_mult)[out], A(output_shift)[out], HOW) + M(OUTPUT_OFFSET);
#elif defined(ADD) || defined(MUL)
    sum = requantize(sum, M(OUTPUT_MULT), M(OUTPUT_SHIFT), HOW) + M(OUTPUT_OFFSET);
#elif defined(AVERAGE_POOL)
    sum = llround((double)sum / taps);
#endif

#ifdef SOFTMAX /* In floating point, so only nearly. */
    const int is_byte = sizeof(A(input)[0]) == 1;
    const double step =
        ldexp(M(INPUT_MULT), M(INPUT_LEFT_SHIFT) - 31) / (is_byte ? 1 << 26 : 6553.5);
    double total = 0;
    for (int c = 0; c < M(ROW_SIZE); ++c)
      total += exp((A(input)[i - out + c] - A(input)[i]) * step);
    sum = llround((is_byte ? 256 : 32768) / total) + M(OUTPUT_OFFSET);
    wrong += llabs(sum - A(output_ref)[i]) > (is_byte ? 1 : 40);
#else
    (void)out;
    wrong += clamp(sum, M(OUT_ACTIVATION_MIN), M(OUT_ACTIVATION_MAX)) != A(output_ref)[i];
#endif
  }
  return wrong;
}
