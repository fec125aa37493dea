/* The problems that the clients share: a table that reaches each entry point and path, and a generator. */
#ifndef SPARQ_TEST_PROBLEMS_H
#define SPARQ_TEST_PROBLEMS_H

#include "job.h"

#define TYPES(input, weight, output) SPARQ_##input, SPARQ_##weight, SPARQ_##output
#define FLOATS TYPES(F32, F32, F32)
#define SIZES(m, n, k) .width = m, .outputs = n, .channels = k
#define SQUARE(size, taps) .height = size, .kernel = {taps, taps}, .padding = {taps / 2, taps / 2, taps / 2, taps / 2}
#define SPARSE .strategy = SPARQ_STRATEGY_SPARSE, .percent_zeros = 80
#define NHWC .layout = SPARQ_NHWC

/* Runs the statement with `j` as the job of each problem in the array. */
#define FOR_EACH_JOB(j, problems, ...)                                          \
  for (size_t index = 0; index < sizeof problems / sizeof *problems; index++) { \
    if (too_large(multiply_adds(problems[index]))) continue;                    \
    job j = make_job(problems[index]);                                          \
    __VA_ARGS__;                                                                \
    free_job(&j);                                                               \
  }

/* Work that is worth two threads at every level, and yet is small enough for an emulator. */
#define THREADED {GEMM, FLOATS, SIZES(600, 500, 3), .batch = 1}

static const problem typical[] = {
    THREADED,
    {GEMM, FLOATS, SIZES(9, 20, 11)},
    {GEMM, FLOATS, SIZES(70, 90, 1100), .gap = 3},
    {GEMM, FLOATS, SIZES(3, 700, 600)},
    {GEMM, FLOATS, SIZES(4, 700, 500), .transposed = {true, true, true}},
    {GEMM, FLOATS, SIZES(64, 33, 64), .transposed = {true, true}, .gap = 2},
    {GEMM, FLOATS, SIZES(24, 24, 24), .batch = 150, .transposed = {false, true}},
    /* At a page's start, because a masked load that ends in an inaccessible page is slow, and every item reads B. */
    {GEMM, FLOATS, SIZES(3, 1, 15), .batch = 24000, .transposed = {false, true}, .placement = AT_START},
    {GEMM, TYPES(BF16, BF16, BF16), SIZES(130, 110, 150), .transposed = {true}},
    {SPMDM, FLOATS, SIZES(40, 600, 300), .transposed = {true, false, true}, .percent_zeros = 80},
    {SPMDM, TYPES(BF16, BF16, F32), SIZES(30, 50, 70), .transposed = {false, true}, .percent_zeros = 50},
    {META, TYPES(U8, U8, U8), SIZES(150, 170, 300), .weight_zero_point = 128},
    {META, TYPES(U8, U8, I32), SIZES(1, 300, 500), .weight_zero_point = 3},
    {META_SINGLE, TYPES(U8, U8, F32), SIZES(33, 45, 70), .gap = 5},
    {EIGHT_BIT, TYPES(U8, U8, U8), SIZES(50, 60, 70), .transposed = {true, true, true}, .weight_zero_point = 100},
    {CSC, TYPES(U8, I8, I32), SIZES(60, 64, 200), .percent_zeros = 90},
    {CSC, TYPES(U8, I8, I32), SIZES(1, 200, 300), .percent_zeros = 70},
    {CSC, TYPES(U8, I8, I32), SIZES(300, 64, 48)},
    {CSC_CONV, TYPES(U8, I8, I32), SIZES(12, 20, 16), SQUARE(12, 3), .percent_zeros = 80},
    {LINEAR, FLOATS, SIZES(9, 21, 11), .strategy = SPARQ_STRATEGY_DENSE, .gap = 3},
    {LINEAR, FLOATS, SIZES(50, 200, 300), .per_channel = true},
    {LINEAR, FLOATS, SIZES(100, 300, 400), SPARSE},
    {LINEAR, TYPES(F32, BF16, F32), SIZES(1, 800, 600), SPARSE},
    {LINEAR, TYPES(F32, F16, F32), SIZES(3, 210, 301), .per_channel = true},
    {LINEAR, TYPES(F32, F16, F32), SIZES(35, 70, 301), SPARSE},
    {LINEAR, TYPES(U8, I8, U8), SIZES(2, 300, 400), .percent_zeros = 70, .per_channel = true},
    {LINEAR, TYPES(I8, I8, I8), SIZES(200, 200, 300), SPARSE, .per_channel = true},
    {LINEAR, TYPES(U8, U8, F32), SIZES(20, 30, 1500), .weight_zero_point = 70000},
    {CONV, FLOATS, SIZES(20, 40, 24), SQUARE(20, 3), .per_channel = true},
    {CONV, FLOATS, SIZES(24, 70, 16), SQUARE(24, 3), SPARSE},
    {CONV, FLOATS, SIZES(40, 48, 48), SQUARE(40, 3), .groups = 48},
    {CONV, TYPES(F32, F16, F32), SIZES(11, 35, 18), SQUARE(11, 3), NHWC},
    {CONV, TYPES(F32, F16, F32), SIZES(11, 19, 19), SQUARE(11, 3), .layout = SPARQ_NHWC_DEPTHWISE, .groups = 19},
    {CONV, TYPES(U8, I8, U8), SIZES(14, 16, 12), SQUARE(14, 3), NHWC, .groups = 2, .per_channel = true},
    {CONV, TYPES(I8, I8, I32), SIZES(12, 20, 24), SQUARE(12, 3), NHWC, SPARSE},
    {CONV_ONCE, FLOATS, SIZES(30, 48, 16), SQUARE(30, 3), NHWC, .stride = {2, 1}},
    {CONV_ONCE, FLOATS, SIZES(36, 80, 40), SQUARE(36, 3), .layout = SPARQ_NHWC_DEPTHWISE, .groups = 40},
    {CONV_ONCE, TYPES(U8, U8, U8), SIZES(10, 20, 12), SQUARE(10, 5), .weight_zero_point = 120},
    {CONV_ONCE, TYPES(I8, I8, I8), SIZES(10, 30, 40), SQUARE(10, 1), SPARSE},
};

/* From 1 to 2^bits, with each order of magnitude as likely as the next. */
static inline int64_t any_size(uint64_t* state, int bits) {
  return uniform(state, 1, INT64_C(1) << uniform(state, 0, bits));
}
static inline bool one_in(uint64_t* state, int count) { return uniform(state, 1, count) == 1; }

static inline void draw_types(uint64_t* state, problem* p) {
  const sparq_dtype results[] = {SPARQ_U8, SPARQ_F32, SPARQ_I32, SPARQ_I8};
  const sparq_dtype real = uniform(state, SPARQ_F32, SPARQ_BF16);
  p->input_type = p->weight_type = SPARQ_U8;
  if (p->entry == GEMM || p->entry == SPMDM) {
    p->input_type = p->weight_type = real;
    p->output_type = p->entry == GEMM ? real : SPARQ_F32;
  } else if (is_csc(p->entry)) {
    p->weight_type = SPARQ_I8;
    p->output_type = SPARQ_I32;
  } else if (!is_layer(p->entry)) {
    p->output_type = results[uniform(state, 0, p->entry == EIGHT_BIT ? 1 : 2)];
  } else if (one_in(state, 3)) {
    p->input_type = p->output_type = SPARQ_F32;
    p->weight_type = one_in(state, 3) ? SPARQ_F16 : real;
  } else {
    p->input_type = uniform(state, SPARQ_U8, SPARQ_I8);
    p->weight_type = uniform(state, SPARQ_U8, SPARQ_I8);
    p->output_type = results[uniform(state, 0, 3)];
  }
}

static inline void draw_geometry(uint64_t* state, problem* p, int bits) {
  p->height = any_size(state, bits);
  for (int axis = 0; axis < 2; axis++) {
    p->kernel[axis] = any_size(state, bits / 2);
    p->stride[axis] = one_in(state, 2) ? any_size(state, bits / 2) : 1;
    p->dilation[axis] = one_in(state, 3) ? any_size(state, bits / 2) : 1;
    for (int side = axis; side < 4; side += 2) p->padding[side] = one_in(state, 2) ? any_size(state, bits / 2) - 2 : 0;
  }
  if (p->entry == CSC_CONV) return;
  p->layout = uniform(state, SPARQ_NCHW, SPARQ_NHWC_DEPTHWISE);
  if (p->layout == SPARQ_NHWC_DEPTHWISE || one_in(state, 4)) p->channels = 1, p->outputs = any_size(state, 4);
  p->groups = p->channels == 1 ? any_size(state, bits) : any_size(state, 2);
  p->channels *= p->groups;
  p->outputs *= p->groups;
}

/* Any valid problem whose sizes are at most 2^bits, and whose multiply-adds and elements are at most `budget`. */
static inline problem any_problem(uint64_t* state, entry e, int bits, double budget) {
  for (;;) {
    problem p = {.entry = e};
    int64_t* sizes[] = {&p.width, &p.outputs, &p.channels};
    for (int i = 0; i < 3; i++) {
      *sizes[i] = one_in(state, 50) && e != EIGHT_BIT ? 0 : any_size(state, bits);
      p.transposed[i] = (e == GEMM || e == SPMDM || e == EIGHT_BIT) && one_in(state, 2);
    }
    draw_types(state, &p);
    if (e >= CSC_CONV) draw_geometry(state, &p, bits);
    if (e >= CSC_CONV || e == GEMM) p.batch = any_size(state, 2);
    p.gap = one_in(state, 2) ? any_size(state, 5) : 0;
    p.strategy = uniform(state, SPARQ_STRATEGY_AUTO, SPARQ_STRATEGY_SPARSE);
    p.percent_zeros = e == GEMM ? 0 : 101 - (int)fmin(any_size(state, 8), 101);
    if (!is_csc(e)) p.weight_zero_point = (int)any_size(state, one_in(state, 10) ? 16 : 7) - 1;
    p.per_channel = is_layer(e) && one_in(state, 2);
    p.accumulate = (e == GEMM || e == SPMDM || is_csc(e)) && one_in(state, 2);
    p.non_finite = one_in(state, 4);
    p.placement = uniform(state, AT_END, MISALIGNED);
    p = with_defaults(p);
    const double pixels = (double)output_size(&p, 0) * output_size(&p, 1), taps = (double)p.kernel[0] * p.kernel[1];
    const double held = (double)p.batch * p.height * (p.width + 1) * (p.channels + 1) +
                        p.batch * pixels * (p.outputs + 1) + (p.channels / p.groups + 1) * taps * p.outputs;
    const bool indexable = !is_csc(e) || (p.channels <= (e == CSC ? 65536 : 32768) &&
                                          fmax(p.kernel[0] * p.dilation[0], p.kernel[1] * p.dilation[1]) < 32768);
    if ((pixels > 0 || e < CSC_CONV) && indexable && multiply_adds(p) + 30 * held <= budget) return p;
  }
}

#endif
