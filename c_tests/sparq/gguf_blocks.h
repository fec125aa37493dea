/* GGUF's blocks, read one weight at a time. blocks.c holds this to the bits of PyPI's gguf. It is C and C++. */
#ifndef SPARQ_TEST_GGUF_BLOCKS_H
#define SPARQ_TEST_GGUF_BLOCKS_H

#include "support.h"

#include <math.h>
#include <sparq.h>

typedef struct {
  const char* name;
  sparq_dtype type;
  int block, bytes;
  int scale_at, offset_at; /* Where its f16 lie, or -1. MXFP4 starts with an exponent instead. */
  int range_bits;          /* No weight is further from its offset than 2^range_bits scales. */
} gguf_type;

static const gguf_type gguf_types[] = {
    {"Q4_0", SPARQ_Q4_0, 32, 18, 0, -1, 4},       {"Q4_1", SPARQ_Q4_1, 32, 20, 0, 2, 4},
    {"Q5_0", SPARQ_Q5_0, 32, 22, 0, -1, 5},       {"Q5_1", SPARQ_Q5_1, 32, 24, 0, 2, 5},
    {"Q8_0", SPARQ_Q8_0, 32, 34, 0, -1, 8},       {"IQ4_NL", SPARQ_IQ4_NL, 32, 18, 0, -1, 8},
    {"MXFP4", SPARQ_MXFP4, 32, 17, -1, -1, 4},    {"Q2_K", SPARQ_Q2_K, 256, 84, 80, 82, 6},
    {"Q3_K", SPARQ_Q3_K, 256, 110, 108, -1, 8},   {"Q4_K", SPARQ_Q4_K, 256, 144, 0, 2, 10},
    {"Q5_K", SPARQ_Q5_K, 256, 176, 0, 2, 11},     {"Q6_K", SPARQ_Q6_K, 256, 210, 208, -1, 13},
    {"IQ4_XS", SPARQ_IQ4_XS, 256, 136, 0, -1, 13}};

/* A weight is `scale * quant + offset`, where the quant has so many bits. */
typedef struct {
  double scale;
  int quant, bits;
  double offset;
} weight_parts;

static inline weight_parts parts(double scale, int quant, int bits, double offset) {
  const weight_parts all = {scale, quant, bits, offset};
  return all;
}

static inline double half_at(const uint8_t* at) { return float_from_f16((uint16_t)(at[0] | at[1] << 8)); }

/* Field i of some bytes. Each run of `width` bytes holds that many fields in its lowest bits, then as many above them.
 */
static inline int planar(const uint8_t* bytes, int width, int bits, int i) {
  const int per_run = width * 8 / bits;
  return bytes[i / per_run * width + i % width] >> i % per_run / width * bits & ((1 << bits) - 1);
}

/* Q4_K's and Q5_K's multiple of the scale, or of the minimum. */
static inline int six_bits(const uint8_t* twelve, int sub_block, bool of_minimum) {
  const int own = twelve[4 * of_minimum + sub_block % 4];
  return sub_block < 4 ? own % 64 : own / 64 * 16 + planar(twelve + 8, 4, 4, 4 * of_minimum + sub_block - 4);
}

static inline weight_parts gguf_weight(const gguf_type* t, const uint8_t* b, int i) {
  static const int uneven[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  static const int doubled_e2m1[] = {0, 1, 2, 3, 4, 6, 8, 12};
  const double d = t->scale_at < 0 ? ldexp(1, b[0] - 128) : half_at(b + t->scale_at);
  const double m = t->offset_at < 0 ? 0 : half_at(b + t->offset_at);
  switch (t->type) {
    case SPARQ_Q4_0: return parts(d, planar(b + 2, 16, 4, i) - 8, 4, 0);
    case SPARQ_Q4_1: return parts(d, planar(b + 4, 16, 4, i), 4, m);
    case SPARQ_Q5_0: return parts(d, planar(b + 6, 16, 4, i) + 16 * planar(b + 2, 1, 1, i) - 16, 5, 0);
    case SPARQ_Q5_1: return parts(d, planar(b + 8, 16, 4, i) + 16 * planar(b + 4, 1, 1, i), 5, m);
    case SPARQ_Q8_0: return parts(d, (int8_t)b[2 + i], 8, 0);
    case SPARQ_IQ4_NL: return parts(d, uneven[planar(b + 2, 16, 4, i)], 8, 0);
    case SPARQ_MXFP4: {
      const int code = planar(b + 1, 16, 4, i);
      return parts(d, doubled_e2m1[code % 8] * (code < 8 ? 1 : -1), 4, 0);
    }
    case SPARQ_Q2_K: return parts(d * (b[i / 16] % 16), planar(b + 16, 32, 2, i), 2, -m * (b[i / 16] / 16));
    case SPARQ_Q3_K: {
      const int multiple = planar(b + 96, 8, 4, i / 16) + 16 * planar(b + 104, 4, 2, i / 16) - 32;
      return parts(d * multiple, planar(b + 32, 32, 2, i) - (planar(b, 32, 1, i) ? 0 : 4), 3, 0);
    }
    case SPARQ_Q4_K:
    case SPARQ_Q5_K: {
      const bool five = t->type == SPARQ_Q5_K;
      const int quant = five ? planar(b + 48, 32, 4, i) + 16 * planar(b + 16, 32, 1, i) : planar(b + 16, 32, 4, i);
      return parts(d * six_bits(b + 4, i / 32, false), quant, 4 + five, -m * six_bits(b + 4, i / 32, true));
    }
    case SPARQ_Q6_K:
      return parts(d * (int8_t)b[192 + i / 16], planar(b, 64, 4, i) + 16 * planar(b + 128, 32, 2, i) - 32, 6, 0);
    default: {
      CHECK(t->type == SPARQ_IQ4_XS);
      const int multiple = planar(b + 4, 1, 4, i / 32) + 16 * planar(b + 2, 1, 2, i / 32) - 32;
      return parts(d * multiple, uneven[planar(b + 8, 16, 4, i)], 8, 0);
    }
  }
}

#endif
