/* A convolution with its buffers, drawn as the head of executorch-conv.tsv describes. C99 and C++11. */
#ifndef SPARQ_TEST_CONV_CASE_H
#define SPARQ_TEST_CONV_CASE_H

#include "support.h"

#include <sparq.h>

typedef struct {
  sparq_layer layer;
  sparq_conv_shape shape;
  int64_t batch, height, width, out_height, out_width;
  void *input, *output;
} conv_case;

static inline size_t element_bytes(sparq_dtype type) {
  if (type == SPARQ_U8 || type == SPARQ_I8) return 1;
  return type == SPARQ_F32 || type == SPARQ_I32 ? 4 : 2;
}

static inline int64_t conv_inputs(const conv_case* c) { return c->batch * c->shape.in_channels * c->height * c->width; }
static inline int64_t conv_outputs(const conv_case* c) {
  return c->batch * c->shape.out_channels * c->out_height * c->out_width;
}
static inline int64_t conv_depth(const conv_case* c) {
  return c->shape.in_channels / c->shape.groups * c->shape.kernel[0] * c->shape.kernel[1];
}
static inline size_t conv_output_bytes(const conv_case* c) {
  return conv_outputs(c) * element_bytes(c->layer.output_type);
}

static inline void* draw_elements(uint64_t* state, sparq_dtype type, int64_t count, int64_t lo, int64_t hi) {
  void* data = guarded_alloc(count * element_bytes(type), GUARD_AFTER);
  for (int64_t i = 0; i < count; i++) {
    const int64_t value = uniform(state, lo, hi);
    if (type == SPARQ_F32) ((float*)data)[i] = (float)value;
    else if (type == SPARQ_I32) ((int32_t*)data)[i] = (int32_t)value;
    else if (element_bytes(type) == 2) ((int16_t*)data)[i] = (int16_t)value;
    else ((uint8_t*)data)[i] = (uint8_t)value;
  }
  return data;
}

static inline sparq_conv_shape conv_shape_of_row(const tsv* row) {
  const int64_t ph = tsv_int(row, "ph"), pw = tsv_int(row, "pw");
  const sparq_conv_shape shape = {sizeof shape,
                                  tsv_is(row, "layout", "nchw")   ? SPARQ_NCHW
                                  : tsv_is(row, "layout", "nhwc") ? SPARQ_NHWC
                                                                  : SPARQ_NHWC_DEPTHWISE,
                                  tsv_int(row, "c"),
                                  tsv_int(row, "oc"),
                                  tsv_int(row, "groups"),
                                  {tsv_int(row, "kh"), tsv_int(row, "kw")},
                                  {tsv_int(row, "sh"), tsv_int(row, "sw")},
                                  {tsv_int(row, "dh"), tsv_int(row, "dw")},
                                  {ph, pw, ph, pw}};
  return shape;
}

/* Returns false, with nothing to free, for a row that is too_large. */
static inline bool conv_case_draw(conv_case* c, const tsv* row) {
  memset(c, 0, sizeof *c);
  c->shape = conv_shape_of_row(row);
  c->batch = tsv_int(row, "n");
  c->height = tsv_int(row, "h");
  c->width = tsv_int(row, "w");
  c->out_height = tsv_int(row, "oh");
  c->out_width = tsv_int(row, "ow");
  if (too_large((double)conv_outputs(c) * (double)conv_depth(c))) return false;

  const int64_t channels = c->shape.out_channels;
  const sparq_dtype type = tsv_is(row, "dtype", "f32") ? SPARQ_F32 : tsv_is(row, "dtype", "u8") ? SPARQ_U8 : SPARQ_I8;
  uint64_t state = tsv_int(row, "seed");
  sparq_layer* layer = &c->layer;
  layer->struct_size = sizeof *layer;
  layer->input_type = layer->weight_type = layer->output_type = type;
  c->input = draw_elements(&state, type, conv_inputs(c), tsv_int(row, "x_lo"), tsv_int(row, "x_hi"));
  layer->weights = draw_elements(&state, type, channels * conv_depth(c), tsv_int(row, "w_lo"), tsv_int(row, "w_hi"));
  layer->bias =
      draw_elements(&state, type == SPARQ_F32 ? type : SPARQ_I32, channels, tsv_int(row, "b_lo"), tsv_int(row, "b_hi"));
  c->output = guarded_alloc(conv_output_bytes(c), GUARD_AFTER);

  const bool per_channel = tsv_int(row, "per_channel");
  layer->scale_count = per_channel ? channels : 1;
  float* scales =
      (float*)draw_elements(&state, SPARQ_F32, layer->scale_count, per_channel ? 4 : 8, per_channel ? 12 : 8);
  for (size_t o = 0; o < layer->scale_count; o++) scales[o] = (float)tsv_double(row, "bias_scale") * (scales[o] / 8);
  layer->scales = scales;
  layer->weight_zero_points = (int32_t*)draw_elements(&state, SPARQ_I32, 1, tsv_int(row, "zw"), tsv_int(row, "zw"));
  layer->weight_zero_point_count = 1;
  layer->input_zero_point = (int32_t)tsv_int(row, "zx");
  layer->output_zero_point = (int32_t)tsv_int(row, "zy");
  layer->output_scale = (float)tsv_double(row, "out_scale");
  layer->rounding = tsv_is(row, "rounding", "away") ? SPARQ_ROUND_AWAY : SPARQ_ROUND_EVEN;
  return true;
}

/* Checks the output against the row, then spoils it for the next run. */
static inline void conv_case_check(const conv_case* c, tsv* row) {
  tsv_check_digest(row, c->layer.output_type == SPARQ_F32
                            ? digest_floats(DIGEST_START, (const float*)c->output, conv_outputs(c))
                            : digest_bytes(DIGEST_START, c->output, conv_output_bytes(c)));
  for (size_t i = 0; i < conv_output_bytes(c); i++) ((uint8_t*)c->output)[i] ^= 0xFF;
}

static inline void conv_case_free(conv_case* c) {
  const size_t element = element_bytes(c->layer.input_type);
  guarded_free(c->input, conv_inputs(c) * element);
  guarded_free(c->output, conv_output_bytes(c));
  guarded_free((void*)c->layer.weights, c->shape.out_channels * conv_depth(c) * element);
  guarded_free((void*)c->layer.bias, c->shape.out_channels * 4);
  guarded_free((void*)c->layer.scales, c->layer.scale_count * sizeof(float));
  guarded_free((void*)c->layer.weight_zero_points, sizeof(int32_t));
}

#endif
