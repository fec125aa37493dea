/* A convolution of a slice into a concatenation gives what it gives on copies without gaps, and leaves the gaps alone.
 */
#include "support.h"

#include "conv_case.h"
#include "refusal.h"

/* The sizes of the axes and the strides of the outer three, in the order of the layout. */
typedef struct {
  int64_t sizes[4], strides[3], count, extent;
} tensor;

static tensor with_gaps(sparq_layout layout, int64_t batch, int64_t channels, int64_t height, int64_t width,
                        uint64_t* state) {
  const bool is_last = layout != SPARQ_NCHW;
  tensor t = {.sizes = {batch, is_last ? height : channels, is_last ? width : height, is_last ? channels : width}};
  t.count = batch * channels * height * width;
  t.extent = t.sizes[3];
  for (int axis = 2; axis >= 0; axis--) {
    const int64_t inner = t.sizes[axis + 1] * (axis == 2 ? 1 : t.strides[axis + 1]);
    t.strides[axis] = inner + uniform(state, 0, 1) * uniform(state, 1, 40);
    t.extent += (t.sizes[axis] - 1) * t.strides[axis];
  }
  return t;
}

/* A copy with the gaps, which are UNWRITTEN. */
static char* spread(const tensor* t, const void* plain, size_t size) {
  char* apart = memset(guarded_alloc(t->extent * size, GUARD_AFTER), UNWRITTEN, t->extent * size);
  for (int64_t line = 0; plain && line < t->count / t->sizes[3]; line++) {
    const int64_t at = line / t->sizes[2] / t->sizes[1] * t->strides[0] +
                       line / t->sizes[2] % t->sizes[1] * t->strides[1] + line % t->sizes[2] * t->strides[2];
    memcpy(apart + at * size, (const char*)plain + line * t->sizes[3] * size, t->sizes[3] * size);
  }
  return apart;
}

/* Small whole numbers, so that floats are exact on every path. */
static void gaps_change_nothing(uint64_t* state) {
  const bool is_float = uniform(state, 0, 1), is_depthwise = uniform(state, 0, 2) == 0;
  const int64_t groups = uniform(state, 1, is_depthwise ? 40 : 3), kernel = 2 * uniform(state, 0, 1) + 1;
  const int64_t stride = uniform(state, 1, 2), pad = kernel / 2, inputs = is_depthwise ? 1 : uniform(state, 1, 40);
  const int64_t batch = uniform(state, 1, 3), height = uniform(state, 1, 12), width = uniform(state, 1, 20);
  const sparq_conv_shape shape = {sizeof shape,
                                  uniform(state, SPARQ_NCHW, SPARQ_NHWC),
                                  groups * inputs,
                                  groups * uniform(state, 1, is_depthwise ? 2 : 30),
                                  groups,
                                  {kernel, kernel},
                                  {stride, stride},
                                  {1, 1},
                                  {pad, pad, pad, pad}};
  const int64_t weights = shape.out_channels * inputs * kernel * kernel;
  sparq_layer layer = {.struct_size = sizeof layer, .strategy = uniform(state, 0, SPARQ_STRATEGY_SPARSE)};
  layer.input_type = layer.weight_type = is_float ? SPARQ_F32 : SPARQ_I8;
  layer.output_type = is_float ? SPARQ_F32 : SPARQ_I32;
  layer.weights = draw_elements(state, layer.weight_type, weights, -2, 2);
  sparq_conv* conv;
  CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK);

  const tensor in = with_gaps(shape.layout, batch, shape.in_channels, height, width, state);
  const tensor out =
      with_gaps(shape.layout, batch, shape.out_channels, (height - 1) / stride + 1, (width - 1) / stride + 1, state);
  const void* input = draw_elements(state, layer.input_type, in.count, -100, 100);
  void* output = guarded_alloc(4 * out.count, GUARD_AFTER);
  sparq_run_options options = {.struct_size = sizeof options};
  if (is_float && uniform(state, 0, 1)) options.residual = draw_elements(state, SPARQ_F32, out.count, -9, 9);
  CHECK(sparq_conv_run_with(conv, NULL, batch, height, width, input, output, &options) == SPARQ_OK);

  memcpy(options.input_strides, in.strides, sizeof in.strides);
  memcpy(options.output_strides, out.strides, sizeof out.strides);
  if (options.residual) options.residual = (const float*)spread(&out, options.residual, 4);
  char *slice = spread(&in, input, element_bytes(layer.input_type)), *joined = spread(&out, NULL, 4);
  CHECK(sparq_conv_run_with(conv, NULL, batch, height, width, slice, joined, &options) == SPARQ_OK);
  const char* expected = spread(&out, output, 4);
  for (int64_t i = 0; i < out.extent; i++) {
    CHECK(is_float ? ((float*)joined)[i] == ((const float*)expected)[i] : !memcmp(joined + 4 * i, expected + 4 * i, 4));
  }
  sparq_conv_destroy(conv);
}

static void bad_strides_are_refused(void) {
  static const int8_t weights[2] = {1, 1};
  static const float scale = 1;
  static const int16_t input[64];
  int32_t output[64];
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NHWC, 2, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
  sparq_layer layer = {.struct_size = sizeof layer, .input_type = SPARQ_I8, .weight_type = SPARQ_I8};
  layer.output_type = SPARQ_I32, layer.weights = weights;
  sparq_conv* conv;
  sparq_linear* linear;
  CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK && sparq_linear_create(&layer, 1, 2, &linear) == SPARQ_OK);
#define REFUSED(words, ...)                                                                                  \
  do {                                                                                                       \
    const sparq_run_options options = {.struct_size = sizeof options, __VA_ARGS__};                          \
    CHECK_REFUSED(words, output, CHECK(sparq_conv_run_with(conv, NULL, 2, 2, 3, input, output, &options))); \
  } while (0)
  REFUSED("input_strides[2] = 1", .input_strides = {0, 0, 1});
  REFUSED("input_strides[1] = 7", .input_strides = {0, 7, 3});
  REFUSED("output_strides[0] = -6", .output_strides = {-6});
  REFUSED("output_strides", .output_strides = {INT64_MAX});
  const sparq_run_options strided = {.struct_size = sizeof strided, .input_strides = {4}};
  CHECK_REFUSED("input_strides", output, CHECK(sparq_linear_run_with(linear, NULL, 1, input, 2, output, 1, &strided)));
  sparq_linear_destroy(linear);
  sparq_conv_destroy(conv);

  layer.input_type = layer.output_type = SPARQ_I16;
  layer.scales = &scale, layer.scale_count = 1, layer.output_scale = 1;
  CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK);
  REFUSED("I16", .input_strides = {0, 0, 3});
  sparq_conv_destroy(conv);
}

int main(void) {
  uint64_t state = 16;
  for (int i = 0; i < (too_large(1e8) ? 20 : 200); i++) gaps_change_nothing(&state);
  bad_strides_are_refused();
}
