/* The arithmetic of reductions. Sums and products of integers wrap, as NumPy's do; 16-bit floats
 * are combined as float32 and rounded once. */
#include <string.h>

#include "core.h"

#define BLOCK 512

static inline float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float from_bfloat16(uint16_t bits) { return from_bits((uint32_t)bits << 16); }

static inline uint16_t to_bfloat16(float value) {
  uint32_t bits = to_bits(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

/* By hand, since _Float16 needs GCC 12 on x86_64 and this may be built on a user's machine. */
static inline float from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
  uint32_t normal = (rest << 13) + (rest >= 0x7c00 ? 224u << 23 : 112u << 23);
  return from_bits(sign | (rest < 0x400 ? to_bits((int32_t)rest * 0x1p-24f) : normal));
}

static inline uint16_t to_float16(float value) {
  uint32_t sign = (to_bits(value) >> 16) & 0x8000, rest = to_bits(value) & 0x7fffffff;
  if (rest > 0x7f800000) return sign | 0x7e00;
  if (rest >= to_bits(65536.0f)) return sign | 0x7c00;
  /* One unit in the last place of 0.5 is the smallest float16, so the addition does the rounding. */
  if (rest < to_bits(0x1p-14f)) return sign | (to_bits(from_bits(rest) + 0.5f) - to_bits(0.5f));
  return sign | (rest - (112u << 23) + 0xfff + ((rest >> 13) & 1)) >> 13;
}

#define SAME(x) (x)
#define TRUTH(x) ((x) != 0)
#define EXACT_MEAN(sum, parts) ((sum) / (parts))
#define FLOOR_MEAN(sum, parts) ((sum) / (parts) - ((sum) % (parts) < 0))

#define COMBINE(WIDE, LOAD, EXPRESSION)            \
  for (int part = 1; part < parts; part++)         \
    for (int i = 0; i < n; i++) {                  \
      WIDE a = total[i];                           \
      WIDE b = LOAD(in[part * count + start + i]); \
      total[i] = (EXPRESSION);                     \
    }

/* `b != b` lets a NaN win min and max from either side. */
#define DEFINE_FOLD(NAME, TYPE, WIDE, LOAD, STORE, MEAN)                          \
  static void NAME(const TYPE* in, int parts, int64_t count, int op, TYPE* out) { \
    WIDE total[BLOCK];                                                            \
    for (int64_t start = 0; start < count; start += BLOCK) {                      \
      int n = smaller(count - start, BLOCK);                                      \
      for (int i = 0; i < n; i++) total[i] = LOAD(in[start + i]);                 \
      if (op == DC_MIN) {                                                         \
        COMBINE(WIDE, LOAD, (b < a || b != b) ? b : a)                            \
      } else if (op == DC_MAX) {                                                  \
        COMBINE(WIDE, LOAD, (b > a || b != b) ? b : a)                            \
      } else if (op == DC_PRODUCT) {                                              \
        COMBINE(WIDE, LOAD, (a) * (b))                                            \
      } else {                                                                    \
        COMBINE(WIDE, LOAD, a + b)                                                \
      }                                                                           \
      if (op == DC_AVERAGE)                                                       \
        for (int i = 0; i < n; i++) total[i] = MEAN(total[i], parts);             \
      for (int i = 0; i < n; i++) out[start + i] = STORE(total[i]);               \
    }                                                                             \
  }

/* Each integer is widened so that the sum behind an average cannot overflow. */
DEFINE_FOLD(fold_bool, uint8_t, int32_t, TRUTH, TRUTH, FLOOR_MEAN)
DEFINE_FOLD(fold_uint8, uint8_t, int32_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_int8, int8_t, int32_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_uint16, uint16_t, int64_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_int16, int16_t, int64_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_uint32, uint32_t, int64_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_int32, int32_t, int64_t, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_uint64, uint64_t, __int128, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_int64, int64_t, __int128, SAME, SAME, FLOOR_MEAN)
DEFINE_FOLD(fold_float16, uint16_t, float, from_float16, to_float16, EXACT_MEAN)
DEFINE_FOLD(fold_bfloat16, uint16_t, float, from_bfloat16, to_bfloat16, EXACT_MEAN)
DEFINE_FOLD(fold_float32, float, float, SAME, SAME, EXACT_MEAN)
DEFINE_FOLD(fold_float64, double, double, SAME, SAME, EXACT_MEAN)

void fold(const void* in, int parts, int64_t count, int dtype, int op, void* out) {
#define FOLD(DTYPE, FUNCTION)            \
  case DTYPE:                            \
    FUNCTION(in, parts, count, op, out); \
    break
  switch (dtype) {
    FOLD(DC_BOOL, fold_bool);
    FOLD(DC_UINT8, fold_uint8);
    FOLD(DC_INT8, fold_int8);
    FOLD(DC_UINT16, fold_uint16);
    FOLD(DC_INT16, fold_int16);
    FOLD(DC_UINT32, fold_uint32);
    FOLD(DC_INT32, fold_int32);
    FOLD(DC_UINT64, fold_uint64);
    FOLD(DC_INT64, fold_int64);
    FOLD(DC_FLOAT16, fold_float16);
    FOLD(DC_BFLOAT16, fold_bfloat16);
    FOLD(DC_FLOAT32, fold_float32);
    FOLD(DC_FLOAT64, fold_float64);
  }
}

void divide(void* data, int64_t count, int dtype, int divisor) {
  if (dtype == DC_FLOAT32)
    for (int64_t i = 0; i < count; i++) ((float*)data)[i] /= divisor;
  else
    for (int64_t i = 0; i < count; i++) ((double*)data)[i] /= divisor;
}
