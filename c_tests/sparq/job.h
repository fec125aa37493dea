/* One description of a call to any computing entry point, so that each promise is tested once for all of them.
 * Every call is seen as a convolution: a matrix product is one over a single row of pixels, with a 1 x 1 kernel. */
#ifndef SPARQ_TEST_JOB_H
#define SPARQ_TEST_JOB_H

#include "support.h"

#include <math.h>
#include <sparq.h>

/* META is the multi-threaded family and META_SINGLE the other. With one pixel, they call their gemv. */
typedef enum { GEMM, SPMDM, META, META_SINGLE, EIGHT_BIT, CSC, LINEAR, CSC_CONV, CONV, CONV_ONCE, ENTRIES } entry;
typedef enum { AT_END, AT_START, MISALIGNED } placement;

/* Fields left at zero mean the plainest case. */
typedef struct {
  entry entry;
  sparq_dtype input_type, weight_type, output_type;
  int64_t width, outputs, channels; /* A product's m, n and k. */
  int64_t batch, height, groups, kernel[2], stride[2], dilation[2], padding[4];
  sparq_layout layout;
  bool transposed[3]; /* Whether a matrix of inputs, weights or outputs is stored by columns. */
  int64_t gap;        /* Elements between the lines of each matrix that has a stride. */
  sparq_strategy strategy;
  int percent_zeros, weight_zero_point;
  bool per_channel; /* A layer has a bias, and a scale and a zero point for each output. */
  bool accumulate;  /* The output starts as ones, and is added to. */
  bool non_finite, subnormal;
  placement placement;
} problem;

/* Indexed by image, channel, row and column. Weights have their output in place of the image. */
typedef struct {
  void* data;
  size_t bytes;
  sparq_dtype type;
  int64_t size[4], step[4], line_step;
} tensor;

typedef struct {
  problem p;
  char name[256];
  tensor input, weights, output, bias, scales, zero_points;
  int input_zero_point;
  sparq_layer layer;
  sparq_conv_shape shape;
  sparq_csc csc;
  struct {
    char* start;
    size_t bytes;
  } mappings[12];
  int mapping_count;
} job;

enum { OUTPUT_ZERO_POINT = 9 };

static inline size_t type_bytes(sparq_dtype type) {
  return type == SPARQ_BF16 || type == SPARQ_F16 ? 2 : type == SPARQ_U8 || type == SPARQ_I8 ? 1 : 4;
}
static inline bool is_float(sparq_dtype type) { return type == SPARQ_F32 || type_bytes(type) == 2; }
static inline bool is_layer(entry e) { return e == LINEAR || e == CONV || e == CONV_ONCE; }
static inline bool is_csc(entry e) { return e == CSC || e == CSC_CONV; }
static inline int64_t elements(const tensor* t) { return t->size[0] * t->size[1] * t->size[2] * t->size[3]; }
static inline int64_t depth_of(const job* j) { return j->weights.size[1] * j->p.kernel[0] * j->p.kernel[1]; }

static inline char* address(const tensor* t, const int64_t at[4]) {
  const int64_t index = at[0] * t->step[0] + at[1] * t->step[1] + at[2] * t->step[2] + at[3] * t->step[3];
  return (char*)t->data + index * type_bytes(t->type);
}

static inline double get(const tensor* t, const int64_t at[4]) {
  const char* from = address(t, at);
  if (type_bytes(t->type) == 1) return t->type == SPARQ_U8 ? (uint8_t)*from : (int8_t)*from;
  union {
    int32_t i32;
    float f32;
    uint16_t halves[2];
  } word = {0};
  if (type_bytes(t->type) == 2) memcpy(&word.halves[1], from, 2);
  else memcpy(&word, from, 4);
  if (t->type == SPARQ_F16) return float_from_f16(word.halves[1]);
  return t->type == SPARQ_I32 ? (double)word.i32 : word.f32;
}

static inline void set(const tensor* t, const int64_t at[4], double value) {
  union {
    int32_t i32;
    float f32;
    uint16_t halves[2];
  } word;
  if (is_float(t->type)) word.f32 = (float)value;
  else word.i32 = (int32_t)value;
  if (t->type == SPARQ_F16) word.halves[1] = f16_from_float((float)value);
  if (type_bytes(t->type) == 1) *address(t, at) = (char)word.i32;
  else if (type_bytes(t->type) == 2) memcpy(address(t, at), &word.halves[1], 2);
  else memcpy(address(t, at), &word, 4);
}

#define AT(...) ((const int64_t[4]){__VA_ARGS__})
#define FOR_EACH(at, t)                                   \
  for (int64_t at[4] = {0}; at[0] < (t).size[0]; at[0]++) \
    for (at[2] = 0; at[2] < (t).size[2]; at[2]++)         \
      for (at[3] = 0; at[3] < (t).size[3]; at[3]++)       \
        for (at[1] = 0; at[1] < (t).size[1]; at[1]++)

/* Zeroed memory that touches an inaccessible page or, if misaligned, ends one byte before it. The job frees it. */
static inline void* place(job* j, size_t bytes) {
  bytes += j->p.placement == MISALIGNED;
  j->mappings[j->mapping_count].bytes = bytes;
  return j->mappings[j->mapping_count++].start =
             guarded_alloc(bytes, j->p.placement == AT_START ? GUARD_BEFORE : GUARD_AFTER);
}

/* `order` lists the indices from the slowest in memory to the fastest, after whose lines comes the gap. */
static inline tensor make_tensor(job* j, sparq_dtype type, const int64_t size[4], const char* order, int64_t gap) {
  tensor t = {.type = type};
  int64_t step = 1, last = 0;
  for (int rank = 3; rank >= 0; rank--) {
    const int index = order[rank] - '0';
    t.size[index] = size[index];
    t.step[index] = step;
    last += (size[index] - 1) * step;
    step *= size[index];
    if (rank == 3) t.line_step = step += gap;
  }
  t.bytes = elements(&t) ? (size_t)(last + 1) * type_bytes(type) : 0;
  t.data = place(j, t.bytes);
  return t;
}

/* Any value of the type. Floats are fractions, so that the order of summation shows in the result. */
static inline double draw(const job* j, uint64_t* state, sparq_dtype type) {
  if (!is_float(type)) return (double)uniform(state, 0, 255) - (type == SPARQ_I8 ? 128 : 0);
  const double rare[] = {NAN, INFINITY, -INFINITY};
  const int64_t which = j->p.non_finite ? uniform(state, 0, 16 * depth_of(j)) : 3;
  return which < 3 ? rare[which] : (double)(int32_t)next_draw(state) / 0x1p31;
}

/* Whether the kernel ever meets this row or column. Filling no others keeps a vast image cheap. */
static inline bool is_met(const problem* p, int axis, int64_t at) {
  return (at + p->padding[axis]) % p->stride[axis] <= (p->kernel[axis] - 1) * p->dilation[axis];
}

static inline void fill(job* j) {
  const problem* p = &j->p;
  uint64_t state = (uint64_t)(p->width + p->outputs + p->channels);
  for (int64_t image = 0; image < p->batch; image++)
    for (int64_t y = 0; y < p->height; y++)
      for (int64_t x = 0, width = is_met(p, 0, y) ? p->width : 0; x < width; x++)
        for (int64_t c = 0, channels = is_met(p, 1, x) ? p->channels : 0; c < channels; c++)
          set(&j->input, AT(image, c, y, x), draw(j, &state, p->input_type) * (p->subnormal ? 0x1p-127 : 1));
  for (int64_t o = 0; o < p->outputs; o++) {
    const int64_t varied = p->per_channel ? o % 5 : 0;
    set(&j->zero_points, AT(o), is_float(p->input_type) ? 0 : p->weight_zero_point + varied);
    set(&j->scales, AT(o), (1 + varied) / (300 * sqrt((double)depth_of(j) + 1)));
    set(&j->bias, AT(o), p->per_channel && !p->subnormal ? 100 * varied - 150 : 0);
  }
  FOR_EACH(at, j->weights) {
    const bool zero = p->percent_zeros && uniform(&state, 0, 99) < p->percent_zeros;
    set(&j->weights, at, zero ? get(&j->zero_points, AT(at[0])) : draw(j, &state, p->weight_type));
  }
  if (p->accumulate)
    FOR_EACH(at, j->output) set(&j->output, at, 1);
}

static inline sparq_csc compress(job* j) {
  size_t count = 0;
  FOR_EACH(at, j->weights) count += get(&j->weights, at) != 0;
  char *starts = place(j, 4 * (size_t)(j->p.outputs + 1)), *values = place(j, count), *taps[3];
  for (int i = 0; i < 3; i++) taps[i] = place(j, 2 * count);
  int32_t next = 0;
  FOR_EACH(at, j->weights) {
    if (get(&j->weights, at) != 0) {
      const uint16_t tap[3] = {at[2] * j->p.dilation[0], at[3] * j->p.dilation[1], at[1]};
      for (int i = 0; i < 3; i++) memcpy(taps[i] + 2 * next, &tap[i], 2);
      values[next++] = *address(&j->weights, at);
    }
    memcpy(starts + 4 * (at[0] + 1), &next, 4);
  }
  return (sparq_csc){sizeof(sparq_csc), j->p.channels, j->p.outputs,   (void*)starts,  (void*)values,  count,
                     (void*)taps[2],    count,         (void*)taps[0], (void*)taps[1], (void*)taps[2], count};
}

static inline void describe_layer(job* j) {
  const problem* p = &j->p;
  const size_t count = p->per_channel || p->outputs == 0 ? (size_t)p->outputs : 1;
  j->layer = (sparq_layer){.struct_size = sizeof(sparq_layer),
                           .input_type = p->input_type,
                           .weight_type = p->weight_type,
                           .output_type = p->output_type,
                           .weights = j->weights.data,
                           .bias = p->per_channel ? j->bias.data : NULL,
                           .input_zero_point = j->input_zero_point,
                           .output_zero_point = OUTPUT_ZERO_POINT,
                           .weight_zero_points = j->zero_points.data,
                           .weight_zero_point_count = count,
                           .scales = j->scales.data,
                           .scale_count = count,
                           .output_scale = 0.5f,
                           .strategy = p->strategy};
  j->shape = (sparq_conv_shape){sizeof(sparq_conv_shape),
                                p->layout,
                                p->channels,
                                p->outputs,
                                p->groups,
                                {p->kernel[0], p->kernel[1]},
                                {p->stride[0], p->stride[1]},
                                {p->dilation[0], p->dilation[1]},
                                {p->padding[0], p->padding[1], p->padding[2], p->padding[3]}};
}

static inline problem with_defaults(problem p) {
  int64_t* ones[] = {&p.batch, &p.height,    &p.groups,  p.kernel,      p.kernel + 1,
                     p.stride, p.stride + 1, p.dilation, p.dilation + 1};
  for (size_t i = 0; i < sizeof ones / sizeof *ones; i++) *ones[i] += *ones[i] == 0;
  if (p.entry == CSC_CONV) p.layout = SPARQ_NHWC;
  return p;
}

/* The output's height (axis 0) or width, which is 0 if the kernel does not fit. */
static inline int64_t output_size(const problem* p, int axis) {
  const int64_t padded = (axis ? p->width : p->height) + p->padding[axis] + p->padding[axis + 2];
  const int64_t room = padded - (p->kernel[axis] - 1) * p->dilation[axis];
  return room > 0 ? (room - 1) / p->stride[axis] + 1 : 0;
}

static inline double multiply_adds(problem p) {
  p = with_defaults(p);
  return (double)p.batch * output_size(&p, 0) * output_size(&p, 1) * p.outputs * (p.channels / p.groups) * p.kernel[0] *
         p.kernel[1];
}

static inline job make_job(problem given) {
  job j = {.p = with_defaults(given)};
  const problem p = j.p;
  const char* orders[3] = {"0123", "0123", "0123"};
  for (int i = 0; i < 3; i++) {
    if (p.entry < CSC_CONV)
      orders[i] = i == 1 ? (p.transposed[i] ? "2310" : "2301") : p.transposed[i] ? "0213" : "0231";
    else if (p.layout != SPARQ_NCHW) orders[i] = i == 1 && p.layout == SPARQ_NHWC_DEPTHWISE ? "1230" : "0231";
  }
  const bool all_strided = p.entry == GEMM || p.entry == EIGHT_BIT, rows_strided = p.entry == CSC || p.entry == LINEAR;
  j.input = make_tensor(&j, p.input_type, AT(p.batch, p.channels, p.height, p.width), orders[0],
                        all_strided || rows_strided ? p.gap : 0);
  j.weights = make_tensor(&j, p.weight_type, AT(p.outputs, p.channels / p.groups, p.kernel[0], p.kernel[1]), orders[1],
                          all_strided ? p.gap : 0);
  j.output = make_tensor(&j, p.output_type, AT(p.batch, p.outputs, output_size(&p, 0), output_size(&p, 1)), orders[2],
                         all_strided || rows_strided || p.entry == META_SINGLE || p.entry == CSC_CONV ? p.gap : 0);
  j.bias = make_tensor(&j, is_float(p.input_type) ? SPARQ_F32 : SPARQ_I32, AT(p.outputs, 1, 1, 1), "0123", 0);
  j.scales = make_tensor(&j, SPARQ_F32, j.bias.size, "0123", 0);
  j.zero_points = make_tensor(&j, SPARQ_I32, j.bias.size, "0123", 0);
  j.input_zero_point = is_float(p.input_type) ? 0 : p.input_type == SPARQ_U8 ? 121 : -7;
  fill(&j);
  if (is_csc(p.entry)) j.csc = compress(&j);
  describe_layer(&j);
  snprintf(j.name, sizeof j.name,
           "entry %d, types %d %d %d, strategy %d, layout %d, %" PRId64 " x %" PRId64 " x %" PRId64 ", height %" PRId64
           ", kernel %" PRId64 " x %" PRId64,
           p.entry, p.input_type, p.weight_type, p.output_type, p.strategy, p.layout, p.width, p.outputs, p.channels,
           p.height, p.kernel[0], p.kernel[1]);
  return j;
}

static inline void free_job(job* j) {
  for (int i = 0; i < j->mapping_count; i++) guarded_free(j->mappings[i].start, j->mappings[i].bytes);
}

#endif
