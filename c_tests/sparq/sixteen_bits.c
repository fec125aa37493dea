/* Layers from i16 to i16, against sums in 64 bits: linear, from CSR arrays, prepared convolutions and sparq_conv_once.
 */
#include "support.h"

#include "runs.h"

/* A linear layer is a 1 x 1 NHWC convolution over `batch` pixels. Both axes share their stride and dilation. */
typedef struct {
  int64_t batch, height, width, channels, outputs, groups, kernel_height, kernel_width, stride, dilation, padding;
} problem;

/* RAILS has the largest sums. TIES halves small ones. FAR has weight zero points that only the direct format takes. */
typedef enum { RANDOM, RAILS, TIES, FAR, FILLS } fill;

typedef struct {
  problem p;
  sparq_layer layer;
  sparq_conv_shape shape;
  int64_t depth, out_height, out_width;
  const int16_t *input, *weights, *expected;
} example;

static int64_t input_count(const example* e) { return e->p.batch * e->p.height * e->p.width * e->p.channels; }
static int64_t output_count(const example* e) { return e->p.batch * e->out_height * e->out_width * e->p.outputs; }

static int16_t requantized(const sparq_layer* layer, int64_t channel, int64_t sum) {
  float real = layer->scales[channel % layer->scale_count] * (float)sum;
  if (layer->activation != SPARQ_ACTIVATION_NONE && real < 0) real = 0;
  if (layer->activation == SPARQ_ACTIVATION_RELU6 && real > 6) real = 6;
  const float t = real * (1.0f / layer->output_scale), zero = (float)layer->output_zero_point;
  const float y = layer->rounding == SPARQ_ROUND_AWAY ? roundf(t + zero) : nearbyintf(t) + zero;
  return (int16_t)fminf(fmaxf(y, INT16_MIN), INT16_MAX);
}

static int64_t plain_sum(const example* e, int64_t n, int64_t o, int64_t i, int64_t j) {
  const problem p = e->p;
  const sparq_layer* layer = &e->layer;
  const bool nchw = e->shape.layout == SPARQ_NCHW, taps_first = e->shape.layout == SPARQ_NHWC_DEPTHWISE;
  const int64_t m = p.channels / p.groups, first = o / (p.outputs / p.groups) * m, area = p.height * p.width;
  const int64_t taps = p.kernel_height * p.kernel_width;
  const int64_t zero = layer->weight_zero_points[o % layer->weight_zero_point_count];
  int64_t sum = layer->bias ? ((const int32_t*)layer->bias)[o] : 0;
  for (int64_t tap = 0; tap < taps; tap++) {
    const int64_t y = i * p.stride + tap / p.kernel_width * p.dilation - e->shape.padding[0];
    const int64_t x = j * p.stride + tap % p.kernel_width * p.dilation - e->shape.padding[1];
    if (y < 0 || y >= p.height || x < 0 || x >= p.width) continue;
    const int64_t pixel = y * p.width + x;
    const int16_t* input =
        e->input + n * p.channels * area + (nchw ? first * area + pixel : pixel * p.channels + first);
    const int16_t* weights = e->weights + (taps_first ? tap * p.outputs + o : o * e->depth + tap * (nchw ? 1 : m));
    for (int64_t k = 0; k < m; k++)
      sum += (input[nchw ? k * area : k] - layer->input_zero_point) * (weights[nchw ? k * taps : k] - zero);
  }
  return sum;
}

static const int16_t* plain_outputs(const example* e) {
  const int64_t area = e->out_height * e->out_width, outputs = e->p.outputs;
  int16_t* expected = hold(2 * output_count(e));
  for (int64_t at = 0; at < output_count(e); at++) {
    const bool nchw = e->shape.layout == SPARQ_NCHW;
    const int64_t o = (nchw ? at / area : at) % outputs, pixel = (nchw ? at : at / outputs) % area;
    const int64_t sum = plain_sum(e, at / area / outputs, o, pixel / e->out_width, pixel % e->out_width);
    expected[at] = requantized(&e->layer, o, sum);
  }
  return expected;
}

/* Some weights as the layer's type. */
static const void* stored(const int16_t* weights, int64_t count, sparq_dtype type) {
  if (type == SPARQ_I16) return placed(weights, 2 * count);
  int8_t* bytes = placed(NULL, count);
  for (int64_t i = 0; i < count; i++) bytes[i] = (int8_t)weights[i];
  return bytes;
}

static example draw(uint64_t* state, problem p, sparq_layout layout, sparq_dtype type, fill fill) {
  const int64_t top = p.kernel_height > 1 ? p.padding : 0, most = type == SPARQ_I8 ? INT8_MAX : INT16_MAX;
  example e = {.p = p, .depth = p.channels / p.groups * p.kernel_height * p.kernel_width};
  e.shape = (sparq_conv_shape){sizeof e.shape,
                               layout,
                               p.channels,
                               p.outputs,
                               p.groups,
                               {p.kernel_height, p.kernel_width},
                               {p.stride, p.stride},
                               {p.dilation, p.dilation},
                               {top, p.padding, top, p.padding}};
  CHECK_RUNS(sparq_conv_output_size(&e.shape, p.height, p.width, &e.out_height, &e.out_width));
  const size_t counts = uniform(state, 0, 1) ? 1 : p.outputs;
  const bool is_pruned = fill != RAILS && layout != SPARQ_NHWC_DEPTHWISE && uniform(state, 0, 1);
  int16_t *input = hold(2 * input_count(&e)), *weights = hold(2 * p.outputs * e.depth);
  int32_t *bias = hold(4 * p.outputs), *zeros = hold(4 * p.outputs);
  float* scales = hold(4 * p.outputs);
  /* The scales spread the sums over the output, so that few saturate. */
  const double spread =
      fill == RAILS ? 5.0 * most * (e.depth + 1) : 3.0 * (fill == FAR ? 1e5 : most) * sqrt(e.depth + 1);
  for (int64_t o = 0; o < p.outputs; o++) {
    const int64_t zero = fill == FAR ? uniform(state, -100000, 100000) : uniform(state, -most - 1, most);
    zeros[o] = fill == RAILS ? most : fill == TIES ? 0 : zero;
    bias[o] = fill == RAILS ? (o % 2 ? INT32_MIN : INT32_MAX) : uniform(state, -3000, 3000);
    scales[o] = fill == TIES ? 0x1p-13f : (float)((1 + fraction(state) / 4) / 4096 / spread);
  }
  for (int64_t i = 0; i < input_count(&e); i++)
    input[i] = fill == RAILS && i % 7 ? INT16_MAX
               : fill == TIES         ? uniform(state, -300, 300)
                                      : uniform(state, -32768, 32767);
  for (int64_t i = 0; i < p.outputs * e.depth; i++) {
    weights[i] = fill == RAILS && i % 11 ? -most - 1
                 : fill == TIES          ? uniform(state, -2, 2)
                                         : uniform(state, -most - 1, most);
    if (is_pruned && fill != FAR && uniform(state, 0, 4)) weights[i] = zeros[i / e.depth % counts];
  }
  e.layer = (sparq_layer){.struct_size = sizeof e.layer,
                          .input_type = SPARQ_I16,
                          .weight_type = type,
                          .output_type = SPARQ_I16,
                          .weights = stored(weights, p.outputs * e.depth, type),
                          .weight_zero_points = zeros,
                          .weight_zero_point_count = counts,
                          .scales = scales,
                          .scale_count = counts,
                          .output_scale = 0x1p-12f};
  e.layer.bias = uniform(state, 0, 3) ? bias : NULL;
  e.layer.input_zero_point = fill == RAILS ? INT16_MIN : fill == TIES ? 3 : uniform(state, -32768, 32767);
  e.layer.output_zero_point = uniform(state, -3000, 3000);
  e.layer.rounding = uniform(state, 0, 1) ? SPARQ_ROUND_AWAY : SPARQ_ROUND_EVEN;
  e.layer.activation = uniform(state, 0, 3) ? SPARQ_ACTIVATION_NONE : uniform(state, 1, SPARQ_ACTIVATION_RELU6);
  e.layer.strategy = uniform(state, 0, 2);
  e.input = input, e.weights = weights;
  e.expected = plain_outputs(&e);
  return e;
}

static sparq_linear* from_csr(const example* e) {
  int32_t *starts = hold(4 * (e->p.outputs + 1)), *columns = hold(4 * e->p.outputs * e->depth), count = 0;
  int16_t* values = hold(2 * e->p.outputs * e->depth);
  sparq_layer layer = e->layer;
  for (int64_t o = 0; o < e->p.outputs; starts[++o] = count) {
    for (int64_t k = 0; k < e->depth; k++) {
      const int16_t weight = e->weights[o * e->depth + k];
      if (weight != layer.weight_zero_points[o % layer.weight_zero_point_count])
        columns[count] = k, values[count++] = weight;
    }
  }
  layer.weights = stored(values, count, layer.weight_type);
  const sparq_csr csr = {sizeof csr, 4, starts, columns, count};
  sparq_linear* linear;
  CHECK_RUNS(sparq_linear_create_csr(&layer, &csr, e->p.outputs, e->depth, &linear));
  return linear;
}

/* The calling thread twice, so that the second call is warm; a host's threads; and sparq's. */
static sparq_context* contexts[4];

/* Runs whichever operator is not null, or else sparq_conv_once. */
static void check_runs(const example* e, const sparq_linear* linear, const sparq_conv* conv) {
  const problem p = e->p;
  const int64_t rows = linear ? p.batch : 1, gap = linear ? cases_ended % 3 : 0, length = output_count(e) / rows;
  const void* input = spread(e->input, rows, 2 * input_count(e) / rows, 2 * gap);
  for (size_t way = 0; way < COUNT(contexts); way++) {
    void* output = spread(NULL, rows, 2 * length, 2 * gap);
    requests_of_this_thread = 0;
    CHECK_RUNS(linear ? sparq_linear_run(linear, contexts[way], rows, input, e->depth + gap, output, length + gap)
               : conv
                   ? sparq_conv_run(conv, contexts[way], p.batch, p.height, p.width, input, output)
                   : sparq_conv_once(&e->layer, &e->shape, contexts[way], p.batch, p.height, p.width, input, output));
    const bool prepares = !linear && !conv && e->layer.strategy == SPARQ_STRATEGY_SPARSE;
    CHECK_MSG(way != 1 || prepares || !requests_of_this_thread, "%s: a warm call allocated", case_name);
    const int16_t* actual = gather(output, rows, 2 * length, 2 * gap);
    for (int64_t i = 0; i < output_count(e); i++)
      CHECK_MSG(actual[i] == e->expected[i], "%s: output %d is %d in way %d, not %d", case_name, (int)i, actual[i],
                (int)way, e->expected[i]);
  }
}

static void check_problem(uint64_t seed, problem p, sparq_layout layout, sparq_dtype type, fill fill) {
  const double taps = p.kernel_height * p.kernel_width, pixels = p.batch * p.height * p.width;
  if (too_large(40 * pixels * taps * p.channels * p.outputs / p.groups)) return;
  NAME_CASE("seed %d, layout %d, type %d, fill %d", (int)seed, layout, type, fill);
  const example e = draw(&seed, p, layout, type, fill);
  if (layout == SPARQ_NHWC && p.height * p.width * p.groups * taps == 1 && p.padding == 0) {
    sparq_linear* linear;
    CHECK_RUNS(sparq_linear_create(&e.layer, p.outputs, e.depth, &linear));
    check_runs(&e, linear, NULL);
    sparq_linear_destroy(linear);
    if (fill != FAR) {
      check_runs(&e, linear = from_csr(&e), NULL);
      sparq_linear_destroy(linear);
    }
  } else {
    sparq_conv* conv;
    CHECK_RUNS(sparq_conv_create(&e.layer, &e.shape, &conv));
    check_runs(&e, NULL, conv);
    sparq_conv_destroy(conv);
    check_runs(&e, NULL, NULL);
  }
  end_case();
}

static void small_problems_are_exact(int rounds) {
  for (uint64_t round = 0, state = 16; round < (uint64_t)rounds; round++) {
    problem p = {uniform(&state, 1, 40), 1, 1, uniform(&state, 1, 300), uniform(&state, 1, 40), 1, 1, 1, 1, 1, 0};
    sparq_layout layout = SPARQ_NHWC;
    if (round % 3) {
      layout = uniform(&state, 0, 2);
      const bool is_depthwise = layout == SPARQ_NHWC_DEPTHWISE || uniform(&state, 0, 3) == 0;
      p.batch = uniform(&state, 1, 2), p.groups = uniform(&state, 1, is_depthwise ? 20 : 2);
      p.channels = p.groups * (is_depthwise ? 1 : uniform(&state, 1, 12));
      p.outputs = p.groups * uniform(&state, 1, is_depthwise ? 2 : 10);
      p.kernel_height = uniform(&state, 1, 3), p.kernel_width = uniform(&state, 1, 3);
      p.stride = uniform(&state, 1, 2), p.dilation = uniform(&state, 1, 2), p.padding = uniform(&state, -1, 3);
      p.height = uniform(&state, 7, 9), p.width = uniform(&state, 7, 36);
    }
    check_problem(round, p, layout, round / 4 % 2 ? SPARQ_I8 : SPARQ_I16, round % FILLS);
  }
}

static void edges_are_exact(void) {
  static const problem edges[] = {
      {2, 3, 3, 0, 3, 1, 1, 1, 1, 1, 0},       /* The bias alone. */
      {2, 1, 1, 33025, 2, 1, 1, 1, 1, 1, 0},   /* The deepest sums of bytes that fit i32, */
      {2, 1, 1, 33026, 2, 1, 1, 1, 1, 1, 0},   /* and the first that do not. */
      {3, 1, 1, 5, 5000, 1, 1, 1, 1, 1, 0},    /* Rows of several accumulator tiles. */
      {7200, 1, 1, 2, 64, 1, 1, 1, 1, 1, 0},   /* Several parts: of images, */
      {1, 85, 85, 1, 64, 1, 2, 1, 1, 1, 1},    /* of rows, */
      {1, 1, 7200, 1, 64, 1, 1, 2, 1, 1, 1},   /* and of columns. */
      {1, 1, 2, 1900, 1890, 1, 1, 1, 1, 1, 0}, /* i16 weights that leave sparq_conv_once room for one pixel, */
      {1, 1, 2, 1900, 1950, 1, 1, 1, 1, 1, 0}, /* and for none. */
  };
  for (size_t i = 0; i < 2 * COUNT(edges); i++) {
    const problem p = edges[i / 2];
    const sparq_dtype type = i / 2 % 2 == i % 2 ? SPARQ_I8 : SPARQ_I16;
    check_problem(1000 + i, p, i % 2 ? SPARQ_NCHW : SPARQ_NHWC, type, p.channels > 30000 ? RAILS : RANDOM);
  }
}

static const int8_t one = 1;
static const float unit_scale = 1;
static const sparq_layer identity = {.struct_size = sizeof identity,
                                     .input_type = SPARQ_I16,
                                     .weight_type = SPARQ_I8,
                                     .output_type = SPARQ_I16,
                                     .weights = &one,
                                     .scales = &unit_scale,
                                     .scale_count = 1,
                                     .output_scale = 1};
static const int16_t samples[] = {-32768, -300, 0, 100, 300, 32767};
static int16_t results[COUNT(samples)];

static sparq_status convolve_samples(const sparq_layer* layer, int64_t batch, const void* input) {
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NCHW, 1, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
  return sparq_conv_once(layer, &shape, NULL, batch, 1, COUNT(samples), input, results);
}

static void odd_epilogues_follow_the_contract(void) {
  NAME_CASE("odd epilogues");
  sparq_layer layer = identity;
  layer.output_scale = 0, layer.output_zero_point = 9; /* Infinities saturate, and NaN is 0. */
  CHECK_RUNS(convolve_samples(&layer, 1, samples));
  CHECK(!memcmp(results, (int16_t[]){-32768, -32768, 0, 32767, 32767, 32767}, sizeof results));
  layer = identity;
  layer.scales = &(float){0.01f}, layer.output_scale = 0.001f, layer.activation = SPARQ_ACTIVATION_SILU;
  CHECK_RUNS(convolve_samples(&layer, 1, samples));
  CHECK(!memcmp(results, (int16_t[]){0, -142, 0, 731, 2858, 32767}, sizeof results));
}

static void bad_arguments_are_refused(void) {
#define REFUSED(status, words, spoil)                                                             \
  do {                                                                                            \
    sparq_layer layer = identity;                                                                 \
    spoil;                                                                                        \
    CHECK_REFUSED(words, results, CHECK(convolve_samples(&layer, 1, samples) == SPARQ_##status)); \
  } while (0)
  REFUSED(UNSUPPORTED, "weight_type U8", layer.weight_type = SPARQ_U8);
  REFUSED(UNSUPPORTED, "output_type I32", layer.output_type = SPARQ_I32);
  REFUSED(UNSUPPORTED, "input_type I8", layer.input_type = SPARQ_I8);
  REFUSED(UNSUPPORTED, "input_quantization", layer.input_quantization = SPARQ_INPUT_PER_ROW);
  REFUSED(INVALID_ARGUMENT, "input_zero_point = 32768", layer.input_zero_point = 32768);
  REFUSED(INVALID_ARGUMENT, "output_zero_point = -32769", layer.output_zero_point = -32769);
  REFUSED(INVALID_ARGUMENT, "rounding = 7", layer.rounding = 7);
  REFUSED(INVALID_ARGUMENT, "weights", layer.weights = NULL);
  CHECK_REFUSED("batch = -1", results, CHECK(convolve_samples(&identity, -1, samples) == SPARQ_INVALID_ARGUMENT));
  CHECK_REFUSED("input", results, CHECK(convolve_samples(&identity, 1, NULL) == SPARQ_INVALID_ARGUMENT));

  sparq_linear* linear;
  sparq_layer layer = identity;
  layer.output_scale = 0;
  CHECK_REFUSED("output_scale", results, CHECK(sparq_linear_create(&layer, 1, 1, &linear) == SPARQ_INVALID_ARGUMENT));
  CHECK_RUNS(sparq_linear_create(&identity, 1, 1, &linear));
  CHECK_REFUSED("input_stride = 0", results, CHECK(sparq_linear_run(linear, NULL, 2, samples, 0, results, 1)));
  CHECK_REFUSED("output_stride = 0", results, CHECK(sparq_linear_run(linear, NULL, 2, samples, 1, results, 0)));
  const sparq_run_options options = {.struct_size = sizeof options, .residual = &unit_scale, .residual_stride = 1};
  CHECK_REFUSED("residual", results, CHECK(sparq_linear_run_with(linear, NULL, 1, samples, 1, results, 1, &options)));
  CHECK_RUNS(sparq_linear_run(linear, NULL, 0, NULL, 1, NULL, 1));
  CHECK_RUNS(convolve_samples(&identity, 0, NULL));
  sparq_linear_destroy(linear);
}

/* The argument is the number of small problems. */
int main(int count, char** words) {
  contexts[2] = make_context(3, on_new_threads, NULL), contexts[3] = make_context(2, NULL, NULL);
  small_problems_are_exact(count > 1 ? atoi(words[1]) : 120);
  edges_are_exact();
  odd_epilogues_follow_the_contract();
  bad_arguments_are_refused();
  sparq_context_destroy(contexts[2]);
  sparq_context_destroy(contexts[3]);
}
