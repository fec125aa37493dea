/* Checks a job's output against plain loops. */
#ifndef SPARQ_TEST_REFERENCE_H
#define SPARQ_TEST_REFERENCE_H

#include "call.h"
#include "refusal.h"

/* An exact integer sum as the job's type of output. */
static inline double convert(const job* j, double sum, int64_t channel) {
  const int32_t wrapped = (int32_t)(uint32_t)(int64_t)sum;
  const float scaled = (float)get(&j->scales, AT(channel)) * (is_layer(j->p.entry) ? (float)sum : (float)wrapped);
  if (j->p.output_type == SPARQ_I32) return wrapped;
  if (j->p.output_type == SPARQ_F32) return scaled;
  const int32_t product = (int32_t)(((uint32_t)wrapped + SUM_OFFSET) * MULTIPLIER);
  const double low = j->p.output_type == SPARQ_I8 ? -128 : 0;
  const double rounded = is_layer(j->p.entry) ? nearbyintf(scaled * (1 / j->layer.output_scale)) + OUTPUT_ZERO_POINT
                                              : floor(ldexp(product, -SHIFT) + 0.5);
  return fmin(fmax(rounded, low), low + 255);
}

static inline void check_element(const job* j, const int64_t at[4]) {
  const problem* p = &j->p;
  const int64_t channels = j->weights.size[1], first = at[1] / (p->outputs / p->groups) * channels;
  const double weight_zero_point = get(&j->zero_points, AT(at[1])),
               input_zero_point = is_csc(p->entry) ? 0 : j->input_zero_point;
  double sum = get(&j->bias, AT(at[1])) + p->accumulate, magnitude = fabs(sum);
  bool may_be_nan = false; /* Whether a zero weight hides an Inf or a NaN depends on the engine. */
  for (int64_t tap = 0; tap < p->kernel[0] * p->kernel[1]; tap++) {
    const int64_t u = tap / p->kernel[1], y = at[2] * p->stride[0] + u * p->dilation[0] - p->padding[0];
    const int64_t v = tap % p->kernel[1], x = at[3] * p->stride[1] + v * p->dilation[1] - p->padding[1];
    const bool inside = y >= 0 && y < p->height && x >= 0 && x < p->width;
    for (int64_t c = 0; c < channels; c++) {
      const double weight = get(&j->weights, AT(at[1], c, u, v)) - weight_zero_point;
      const double term =
          weight * ((inside ? get(&j->input, AT(at[0], first + c, y, x)) : j->input_zero_point) - input_zero_point);
      may_be_nan |= isinf(term) && p->strategy != SPARQ_STRATEGY_DENSE && p->entry != GEMM; /* Padding rereads inputs. */
      if (weight == 0) may_be_nan |= isnan(term);
      else sum += term, magnitude += fabs(term);
    }
  }
  const double actual = get(&j->output, at), expected = is_float(p->input_type) ? sum : convert(j, sum, at[1]);
  double tolerance = 0;
  if (is_float(p->input_type) && isfinite(sum)) tolerance = 0x1p-20 * magnitude + 0x1p-149 * depth_of(j);
  if (p->output_type == SPARQ_BF16 && isfinite(sum)) tolerance += 0x1p-7 * fabs(sum) + 0x1p-133;
  CHECK_MSG(isnan(actual) ? isnan(expected) || may_be_nan : actual == expected || fabs(actual - expected) <= tolerance,
            "%s: output (%d, %d, %d, %d) is %.9g, not %.9g", j->name, (int)at[0], (int)at[1], (int)at[2], (int)at[3],
            actual, expected);
}

/* Checks all of a small output, and the ends and a sample of a large one. */
static inline void check_output(const job* j) {
  const int64_t samples = 20 + 30000 / (depth_of(j) + 8), *size = j->output.size;
  if (elements(&j->output) <= samples) {
    FOR_EACH(at, j->output) check_element(j, at);
    return;
  }
  uint64_t state = 1;
  for (int64_t sample = 0, at[4]; sample < samples; sample++) {
    for (int i = 0; i < 4; i++)
      at[i] = sample < 16 ? (sample >> i & 1) * (size[i] - 1) : uniform(&state, 0, size[i] - 1);
    check_element(j, at);
  }
}

static inline void erase_output(const job* j) { memset(j->output.data, UNWRITTEN, j->output.bytes); }

static inline void run_and_check(const job* j, sparq_context* context) {
  CHECK_OK(j, run(j, context));
  check_output(j);
}

/* The same with no context, as a pool's task. */
static inline void run_alone(void* j, int64_t unused) {
  (void)unused;
  run_and_check(j, NULL);
}

#endif
