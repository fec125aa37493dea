/* Inputs on which other libraries' convolutions have failed in public, against a plain loop; and bad arguments. */
#include "conv_case.h"
#include "refusal.h"

#include <math.h>

static const int32_t weight_zero_point = 3;
static const float scale = 0.0007f;

/* Draws full-range data of one 8-bit type. The buffers live until the client exits. */
static conv_case draw(sparq_dtype type, sparq_conv_shape shape, int64_t batch, int64_t height, int64_t width) {
  conv_case c = {.shape = shape, .batch = batch, .height = height, .width = width};
  c.shape.struct_size = sizeof shape;
  int64_t* outputs[2] = {&c.out_height, &c.out_width};
  for (int axis = 0; axis < 2; axis++) {
    const int64_t padded = (axis ? width : height) + shape.padding[axis] + shape.padding[2 + axis];
    *outputs[axis] = (padded - shape.dilation[axis] * (shape.kernel[axis] - 1) - 1) / shape.stride[axis] + 1;
  }
  uint64_t state = 1;
  c.layer = (sparq_layer){.struct_size = sizeof c.layer, .input_type = type, .weight_type = type, .output_type = type,
                          .input_zero_point = 77, .output_zero_point = 11, .weight_zero_points = &weight_zero_point,
                          .weight_zero_point_count = 1, .scales = &scale, .scale_count = 1, .output_scale = 0.9f};
  c.input = draw_elements(&state, type, conv_inputs(&c), 0, 255);
  c.layer.weights = draw_elements(&state, type, shape.out_channels * conv_depth(&c), 0, 255);
  c.layer.bias = draw_elements(&state, SPARQ_I32, shape.out_channels, -9999, 9999);
  return c;
}

static int element(const void* data, sparq_dtype type, int64_t at) {
  return type == SPARQ_U8 ? ((const uint8_t*)data)[at] : ((const int8_t*)data)[at];
}

/* Serves images and weights alike: `outer` is the batch item or the output channel. */
static int64_t position(sparq_layout layout, int64_t outer, int64_t channel, int64_t channels, int64_t pixel,
                        int64_t pixels) {
  return outer * channels * pixels + (layout == SPARQ_NCHW ? channel * pixels + pixel : pixel * channels + channel);
}

static int32_t plain_sum(const conv_case* c, int64_t item, int64_t o, int64_t pixel) {
  const sparq_conv_shape* s = &c->shape;
  const int64_t channels = s->in_channels / s->groups, taps = s->kernel[0] * s->kernel[1];
  const int64_t first_channel = o / (s->out_channels / s->groups) * channels;
  int32_t sum = ((const int32_t*)c->layer.bias)[o];
  for (int64_t tap = 0; tap < taps; tap++) {
    const int64_t y = pixel / c->out_width * s->stride[0] + tap / s->kernel[1] * s->dilation[0] - s->padding[0];
    const int64_t x = pixel % c->out_width * s->stride[1] + tap % s->kernel[1] * s->dilation[1] - s->padding[1];
    if (y < 0 || y >= c->height || x < 0 || x >= c->width) continue;
    for (int64_t k = 0; k < channels; k++) {
      const int64_t at =
          position(s->layout, item, first_channel + k, s->in_channels, y * c->width + x, c->height * c->width);
      const int weight =
          element(c->layer.weights, c->layer.weight_type, position(s->layout, o, k, channels, tap, taps));
      sum += (element(c->input, c->layer.input_type, at) - c->layer.input_zero_point) *
             (weight - *c->layer.weight_zero_points);
    }
  }
  return sum;
}

static void check_output(const conv_case* c) {
  const sparq_layer* layer = &c->layer;
  const int64_t channels = c->shape.out_channels, pixels = c->out_height * c->out_width;
  const float lowest = layer->output_type == SPARQ_U8 ? 0 : -128;
  for (int64_t i = 0; i < conv_outputs(c); i++) {
    const int64_t item = i / pixels / channels, o = i / pixels % channels, pixel = i % pixels;
    const int64_t at = position(c->shape.layout, item, o, channels, pixel, pixels);
    const int32_t sum = plain_sum(c, item, o, pixel);
    if (layer->output_type == SPARQ_I32) {
      CHECK(((const int32_t*)c->output)[at] == sum);
    } else {
      const float rounded = nearbyintf(scale * (float)sum * (1 / layer->output_scale)) + layer->output_zero_point;
      CHECK(element(c->output, layer->output_type, at) == fminf(fmaxf(rounded, lowest), lowest + 255));
    }
  }
  memset(c->output, UNWRITTEN, conv_output_bytes(c));
}

/* Raw sums show what requantization would round away. */
static void check_against_plain_loop(conv_case c) {
  const sparq_dtype output_types[2] = {SPARQ_I32, c.layer.output_type};
  for (int run = 0; run < 6; run++) {
    c.layer.output_type = output_types[run % 2];
    c.layer.strategy = (sparq_strategy)(run / 2);
    c.output = guarded_alloc(conv_output_bytes(&c), run / 2 == 1 ? GUARD_BEFORE : GUARD_AFTER);
    CHECK(sparq_conv_once(&c.layer, &c.shape, NULL, c.batch, c.height, c.width, c.input, c.output) == SPARQ_OK);
    check_output(&c);
    sparq_conv* conv;
    CHECK(sparq_conv_create(&c.layer, &c.shape, &conv) == SPARQ_OK);
    CHECK(sparq_conv_run(conv, NULL, c.batch, c.height, c.width, c.input, c.output) == SPARQ_OK);
    check_output(&c);
    sparq_conv_destroy(conv);
    guarded_free(c.output, conv_output_bytes(&c));
  }
}

/* https://github.com/pytorch/pytorch/issues/44939: a pair of products is summed in 16 bits. */
static void pair_sums_do_not_saturate(sparq_layout layout) {
  static const int8_t weights[2] = {71, 107};
  static const int32_t zero = 0;
  conv_case c = draw(SPARQ_U8, (sparq_conv_shape){0, layout, 2, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0}}, 1, 9, 9);
  for (int i = 0; i < 2 * 81; i++) ((uint8_t*)c.input)[position(layout, 0, i % 2, 2, i / 2, 81)] = i % 2 ? 171 : 211;
  c.layer.weights = weights;
  c.layer.weight_type = SPARQ_I8;
  c.layer.bias = c.layer.weight_zero_points = &zero;
  c.layer.input_zero_point = 0;
  CHECK(plain_sum(&c, 0, 0, 0) == 33278);
  check_against_plain_loop(c);
}

static void reported_shapes_are_right(sparq_layout layout) {
  /* Each shape lists channels in and out, groups, kernel, stride, dilation and padding. */
  const struct {
    sparq_dtype type;
    sparq_conv_shape shape;
    int64_t batch, height, width;
  } reports[] = {
      /* https://github.com/pytorch/pytorch/issues/41406: heap corruption. */
      {SPARQ_U8, {0, layout, 72, 72, 72, {5, 5}, {2, 2}, {1, 1}, {2, 2, 2, 2}}, 1, 7, 1},
      /* https://github.com/uxlfoundation/oneDNN/issues/5080: wrong border columns. */
      {SPARQ_I8, {0, layout, 1, 1, 1, {2, 4}, {2, 1}, {1, 1}, {0, 1, 0, 2}}, 1, 32, 64},
      /* https://github.com/pytorch/executorch/pull/18783: conv1d loses its padding. */
      {SPARQ_I8, {0, layout, 3, 5, 1, {1, 4}, {1, 1}, {1, 1}, {0, 2, 0, 2}}, 1, 1, 16},
  };
  for (size_t i = 0; i < sizeof reports / sizeof *reports; i++) {
    check_against_plain_loop(
        draw(reports[i].type, reports[i].shape, reports[i].batch, reports[i].height, reports[i].width));
  }
}

static sparq_status run_once(const conv_case* c) {
  return sparq_conv_once(&c->layer, &c->shape, NULL, c->batch, c->height, c->width, c->input, c->output);
}

static sparq_status run_prepared(const conv_case* c) {
  sparq_conv* conv = NULL;
  sparq_status status = sparq_conv_create(&c->layer, &c->shape, &conv);
  if (status == SPARQ_OK) status = sparq_conv_run(conv, NULL, c->batch, c->height, c->width, c->input, c->output);
  sparq_conv_destroy(conv);
  return status;
}

/* The statement spoils `c`, a copy of `valid`. */
#define REFUSED(words, ...)                                                          \
  do {                                                                               \
    conv_case c = valid;                                                             \
    __VA_ARGS__;                                                                     \
    CHECK_REFUSED(words, output, CHECK(run_once(&c) == SPARQ_INVALID_ARGUMENT));     \
    CHECK_REFUSED(words, output, CHECK(run_prepared(&c) == SPARQ_INVALID_ARGUMENT)); \
  } while (0)

static void bad_arguments_are_refused(void) {
  static uint8_t output[2 * 8 * 10 * 7];
  conv_case valid = draw(SPARQ_U8, (sparq_conv_shape){0, SPARQ_NCHW, 8, 8, 8, {7, 1}, {1, 1}, {1, 1}, {0}}, 2, 16, 7);
  valid.output = output;
  CHECK(run_once(&valid) == SPARQ_OK && run_prepared(&valid) == SPARQ_OK);
  /* https://github.com/pytorch/pytorch/issues/182653: SIGFPE with 6 filters in 8 groups. */
  REFUSED("out_channels = 6", c.shape.out_channels = 6);
  REFUSED("in_channels = 7", c.shape.in_channels = 7);
  REFUSED("groups = 0", c.shape.groups = 0);
  REFUSED("groups", c.shape.layout = SPARQ_NHWC_DEPTHWISE, c.shape.groups = 4);
  REFUSED("layout = 3", c.shape.layout = (sparq_layout)3);
  REFUSED("kernel", c.shape.kernel[1] = 0);
  REFUSED("stride", c.shape.stride[0] = 0);
  REFUSED("dilation", c.shape.dilation[1] = -1);
  REFUSED("padding", c.shape.padding[2] = INT64_MAX);
  REFUSED("struct_size", c.shape.struct_size = 0);
  REFUSED("struct_size", c.layer.struct_size = 0);
  REFUSED("batch = -1", c.batch = -1);
  REFUSED("height = -1", c.height = -1);
  REFUSED("width = 2147483648", c.width = INT64_C(1) << 31);
  REFUSED("input", c.input = NULL);
  REFUSED("output", c.output = NULL);
  REFUSED("weights", c.layer.weights = NULL);
  REFUSED("scales", c.layer.scales = NULL);
  REFUSED("scale_count = 3", c.layer.scale_count = 3);
  REFUSED("weight_zero_point_count = 2", c.layer.weight_zero_point_count = 2);
  REFUSED("input_zero_point = 256", c.layer.input_zero_point = 256);
  REFUSED("output_zero_point = -1", c.layer.output_zero_point = -1);
  REFUSED("input_type = 99", c.layer.input_type = (sparq_dtype)99);
  REFUSED("rounding = 2", c.layer.rounding = (sparq_rounding)2);
  REFUSED("activation = 7", c.layer.activation = (sparq_activation)7);
  REFUSED("strategy = 3", c.layer.strategy = (sparq_strategy)3);
}

int main(void) {
  for (int layout = SPARQ_NCHW; layout <= SPARQ_NHWC; layout++) {
    pair_sums_do_not_saturate((sparq_layout)layout);
    reported_shapes_are_right((sparq_layout)layout);
  }
  bad_arguments_are_refused();
  return 0;
}
