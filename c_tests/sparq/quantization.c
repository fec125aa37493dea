/* Inputs that are quantized on each run: the quantizer against ONNX Runtime's, and layers against exact sums. */
#include "support.h"

#include "runs.h"

#define PER_ROW SPARQ_INPUT_PER_ROW
#define PER_TENSOR SPARQ_INPUT_PER_TENSOR

typedef struct {
  uint8_t* bytes;
  float* scales;
  int32_t* zero_points;
  int64_t scale_count, zero_point_count;
} quantized;

static quantized quantize(sparq_input_quantization mode, sizes s, const float* input) {
  const int64_t count = mode == PER_ROW ? s.rows : 1, stride = s.depth + s.gap;
  void *bytes = spread(NULL, s.rows, s.depth, s.gap), *scales = placed(NULL, 4 * count),
       *zeros = placed(NULL, 4 * count);
  const float* x = spread(input, s.rows, 4 * s.depth, 8 * s.gap);
  requests_of_this_thread = 0;
  CHECK_RUNS(sparq_quantize(mode, s.rows, s.depth, x, stride + s.gap, bytes, stride, scales, zeros));
  CHECK(requests_of_this_thread == 0);
  return (quantized){gather(bytes, s.rows, s.depth, s.gap), gather(scales, 1, 4 * count, 0),
                     gather(zeros, 1, 4 * count, 0), count, count};
}

/* DynamicQuantizeLinear as ONNX defines it. */
static quantized quantize_plainly(sparq_input_quantization mode, sizes s, const float* input) {
  const int64_t count = mode == PER_ROW ? s.rows : 1, length = mode == PER_ROW ? s.depth : s.rows * s.depth;
  const quantized q = {hold(s.rows * s.depth), hold(4 * count), hold(4 * count), count, count};
  for (int64_t part = 0; part < count; part++) {
    const float* x = input + part * length;
    float low = 0, high = 0;
    for (int64_t i = 0; i < length; i++) low = fminf(low, x[i]), high = fmaxf(high, x[i]);
    const float scale = high == low ? 1 : (high - low) / 255, zero_point = nearbyintf(fminf(-low / scale, 255));
    for (int64_t i = 0; i < length; i++)
      q.bytes[part * length + i] = (uint8_t)fminf(fmaxf(nearbyintf(x[i] / scale) + zero_point, 0), 255);
    q.scales[part] = scale, q.zero_points[part] = (int32_t)zero_point;
  }
  return q;
}

static quantized check_quantizer(sparq_input_quantization mode, sizes s, const float* input) {
  const quantized actual = quantize(mode, s, input), plain = quantize_plainly(mode, s, input);
  CHECK_MSG(!memcmp(actual.bytes, plain.bytes, s.rows * s.depth) &&
                !memcmp(actual.scales, plain.scales, 4 * plain.scale_count) &&
                !memcmp(actual.zero_points, plain.zero_points, 4 * plain.scale_count),
            "%s: the quantizer differs from its definition", case_name);
  return plain;
}

static void check_vectors(void) {
  tsv row;
  for (tsv_open(&row, "onnxruntime-quantize.tsv"); tsv_next(&row); end_case()) {
    NAME_CASE("%s:%d", row.path, row.line);
    const sizes s = {tsv_int(&row, "rows"), 0, tsv_int(&row, "columns"), row.line % 2};
    const int64_t low = tsv_int(&row, "lo"), high = tsv_int(&row, "hi");
    const double step = tsv_double(&row, "step");
    uint64_t state = tsv_int(&row, "seed");
    float* input = hold(s.rows * s.depth * sizeof *input);
    for (int64_t i = 0; i < s.rows * s.depth; i++) input[i] = (float)(uniform(&state, low, high) * step);
    const quantized q = check_quantizer(PER_TENSOR, s, input);
    CHECK_MSG(*q.scales == (float)tsv_double(&row, "scale") && *q.zero_points == tsv_int(&row, "zero_point"), "%s",
              case_name);
    tsv_check_digest(&row, digest_bytes(DIGEST_START, q.bytes, s.rows * s.depth));
  }
}

typedef struct {
  sparq_dtype type;
  sparq_strategy strategy;
  int percent_zeros, zero_point;
  bool per_channel, from_csr;
  bool with_stages; /* A bias, a residual and ReLU. */
} form;

typedef struct {
  form f;
  sizes s;
  int16_t* centred; /* Less their zero points. */
  float *scales, *bias, *residual;
  sparq_layer layer;
  sparq_csr csr;
} weights;

/* Weights stay below 2^-8, so that a huge row's sums are finite. */
static weights draw_weights(uint64_t* state, form f, sizes s) {
  const int64_t size = s.outputs * s.depth, count = f.per_channel ? s.outputs : 1, low = f.type == SPARQ_I8 ? -128 : 0;
  weights w = {.f = f, .s = s, .centred = hold(2 * size), .scales = fractions(state, s.outputs + 1)};
  int32_t *zero_points = hold(4 * s.outputs + 4), *starts = hold(4 * s.outputs + 4), *columns = hold(4 * size),
          kept = 0;
  uint8_t* values = hold(size);
  for (int64_t o = 0; o < s.outputs; starts[++o] = kept) {
    zero_points[o] = f.zero_point + (f.per_channel && f.zero_point ? o % 5 : 0);
    w.scales[o] = f.per_channel || o == 0 ? ldexpf(w.scales[o], -16) : w.scales[0];
    for (int64_t i = 0; i < s.depth; i++) {
      const int value = uniform(state, 0, 99) < f.percent_zeros ? zero_points[o] : uniform(state, low, low + 255);
      w.centred[o * s.depth + i] = (int16_t)(value - zero_points[o]);
      if (!f.from_csr || value != zero_points[o]) columns[kept] = (int32_t)i, values[kept++] = (uint8_t)value;
    }
  }
  w.csr = (sparq_csr){sizeof w.csr, 4, starts, columns, kept};
  w.layer = (sparq_layer){.struct_size = sizeof w.layer, .weight_type = f.type, .strategy = f.strategy};
  w.layer.weights = placed(values, kept), w.layer.input_zero_point = 999; /* It is not read. */
  w.layer.scales = placed(w.scales, 4 * count), w.layer.weight_zero_points = placed(zero_points, 4 * count);
  w.layer.scale_count = w.layer.weight_zero_point_count = count;
  if (f.with_stages) {
    w.bias = fractions(state, s.outputs), w.residual = fractions(state, s.rows * s.outputs);
    w.layer.bias = placed(w.bias, 4 * s.outputs), w.layer.activation = SPARQ_ACTIVATION_RELU;
  }
  return w;
}

/* Runs on `floats` if the type is f32, and otherwise on `q`. Either way the output has the bits that `q` implies. */
static const float* check_layer(const weights* w, sparq_dtype type, sparq_input_quantization mode, const float* floats,
                                quantized q) {
  const sizes s = w->s;
  sparq_layer layer = w->layer;
  layer.input_type = type, layer.input_quantization = mode;
  sparq_linear* linear;
  CHECK_RUNS(w->f.from_csr ? sparq_linear_create_csr(&layer, &w->csr, s.outputs, s.depth, &linear)
                           : sparq_linear_create(&layer, s.outputs, s.depth, &linear));
  sparq_run_options options = {.residual = w->residual};
  if (type != SPARQ_F32) {
    options.input_scales = placed(q.scales, 4 * (options.input_scale_count = q.scale_count));
    options.input_zero_points = placed(q.zero_points, 4 * (options.input_zero_point_count = q.zero_point_count));
  }
  const float* output =
      type == SPARQ_F32 ? run_every_way(linear, s, floats, 4, options) : run_every_way(linear, s, q.bytes, 1, options);
  sparq_linear_destroy(linear);
  for (int64_t row = 0; row < s.rows; row++) {
    const int zero_point = q.zero_point_count ? q.zero_points[row % q.zero_point_count] : 0;
    const uint8_t* x = q.bytes + row * s.depth;
    for (int64_t o = 0; o < s.outputs; o++) {
      int64_t sum = 0;
      for (int64_t i = 0; i < s.depth; i++)
        sum += ((type == SPARQ_I8 ? (int8_t)x[i] : x[i]) - zero_point) * w->centred[o * s.depth + i];
      float expected = (float)sum * w->scales[o] * q.scales[row % q.scale_count];
      if (w->f.with_stages) expected = fmaxf(expected + w->bias[o] + w->residual[row * s.outputs + o], 0);
      const float actual = output[row * s.outputs + o];
      CHECK_MSG(isnan(expected) ? isnan(actual) : actual == expected,
                "%s, input type %d, mode %d: output (%d, %d) is %.9g, not %.9g", case_name, type, mode, (int)row,
                (int)o, actual, expected);
    }
  }
  return output;
}

static void name_case(const char* what, form f, sizes s) {
  NAME_CASE("%s, weight type %d, strategy %d, %d%% zeros, zero point %d, CSR %d, stages %d, %d x %d x %d", what, f.type,
            f.strategy, f.percent_zeros, f.zero_point, f.from_csr, f.with_stages, (int)s.rows, (int)s.outputs,
            (int)s.depth);
}

static void check_floats(uint64_t* state, form f, sizes s, sparq_input_quantization mode) {
  name_case("floats", f, s);
  const weights w = draw_weights(state, f, s);
  float* input = fractions(state, s.rows * s.depth);
  for (int64_t i = 0; i < s.rows * s.depth; i++)
    input[i] = (input[i] + i / s.depth % 7 * 0.4f - 1.2f) * (1 + i / s.depth);
  check_layer(&w, SPARQ_F32, mode, input, check_quantizer(mode, s, input));
  end_case();
}

static void check_integers(uint64_t* state, form f, sizes s) {
  name_case("integers", f, s);
  const weights w = draw_weights(state, f, s);
  const sparq_dtype type = uniform(state, SPARQ_U8, SPARQ_I8);
  const int64_t counts[] = {0, 1, s.rows, s.rows}, low = type == SPARQ_I8 ? -128 : 0;
  quantized q = {hold(s.rows * s.depth), fractions(state, s.rows + 1), hold(4 * s.rows + 4), 0, 0};
  q.scale_count = counts[uniform(state, 1, 3)], q.zero_point_count = counts[uniform(state, 0, 3)];
  for (int64_t i = 0; i < s.rows * s.depth; i++) q.bytes[i] = (uint8_t)next_draw(state);
  for (int64_t i = 0; i < s.rows; i++) q.zero_points[i] = low + (i % 3 ? 255 * (i % 3 - 1) : uniform(state, 0, 255));
  check_layer(&w, type, uniform(state, PER_ROW, PER_TENSOR), NULL, q);
  end_case();
}

/* The largest sum of the deepest layer that is accepted. */
static void check_deepest(sparq_dtype type, int64_t depth, sparq_strategy strategy) {
  const sizes s = {2, 1, depth, 0};
  NAME_CASE("deepest, weight type %d, strategy %d", type, strategy);
  const int weight = type == SPARQ_I8 ? -128 : 255;
  sparq_layer layer = {.struct_size = sizeof layer, .weight_type = type, .weights = memset(hold(depth), weight, depth)};
  layer.scales = &(float){1}, layer.scale_count = 1, layer.strategy = strategy, layer.input_quantization = PER_ROW;
  float* input = hold(2 * depth * sizeof *input);
  for (int64_t i = 0; i < 2 * depth; i++) input[i] = i < depth ? 255 : -255;
  sparq_linear* linear;
  CHECK_RUNS(sparq_linear_create(&layer, 1, depth, &linear));
  const float* y = run_every_way(linear, s, input, sizeof *input, (sparq_run_options){0});
  CHECK_MSG(y[0] == (float)(depth * weight * 255) && y[1] == -y[0], "%s: %g, %g", case_name, y[0], y[1]);
  sparq_linear_destroy(linear);
  end_case();
}

/* ONNX's formula overflows or underflows on some of these rows, so they are held to the true values. */
static void check_extremes(uint64_t* state, form f, sparq_dtype type) {
  const sizes s = {2 * ROW_KINDS, 19, 150, 1};
  f.with_stages = false;
  name_case("extreme rows", f, s);
  weights w = draw_weights(state, f, s);
  const float* input = extreme_rows(state, s.rows, s.depth);
  const quantized q = quantize(PER_ROW, s, input);
  const float* output = check_layer(&w, type, PER_ROW, input, q);
  for (int64_t row = 0; row < s.rows; row++) {
    const float* x = input + row * s.depth;
    CHECK_MSG(!isnan(q.scales[row]) == !is_spoiled(row), "%s: row %d has the scale %g", case_name, (int)row,
              q.scales[row]);
    if (is_spoiled(row)) continue;
    double low = 0, high = 0;
    for (int64_t i = 0; i < s.depth; i++) low = fmin(low, x[i]), high = fmax(high, x[i]);
    const double slack = 1.001 * (high - low) / 510 + (high > low ? 0x1p-149 : 0);
    for (int64_t o = 0; o < s.outputs; o++) {
      double exact = 0, bound = 0x1p-150;
      for (int64_t i = 0; i < s.depth; i++) {
        const double weight = (double)w.scales[o] * w.centred[o * s.depth + i];
        CHECK(fabs((double)q.scales[row] * (q.bytes[row * s.depth + i] - q.zero_points[row]) - x[i]) <= slack);
        exact += weight * x[i], bound += fabs(weight) * slack;
      }
      CHECK_MSG(fabs(output[row * s.outputs + o] - exact) <= bound, "%s: output (%d, %d) is %.9g, not %.9g", case_name,
                (int)row, (int)o, output[row * s.outputs + o], exact);
    }
  }
  end_case();
}

/* A bad value makes its own row's outputs NaN, and changes no other byte or output. */
static void check_spoiled_tensor(uint64_t* state, form f, float bad) {
  const sizes s = {5, 19, 37, 0};
  f.with_stages = false;
  name_case("spoiled tensor", f, s);
  const weights w = draw_weights(state, f, s);
  const int64_t row = uniform(state, 0, s.rows - 1), at = row * s.depth + uniform(state, 1, s.depth - 2);
  float* input = fractions(state, s.rows * s.depth);
  input[at - 1] = -2, input[at] = 0, input[at + 1] = 3; /* The range ends on either side of it. */
  quantized expected = quantize_plainly(PER_TENSOR, s, input);
  input[at] = bad;
  if (isinf(bad)) expected.bytes[at] = bad > 0 ? 255 : 0;
  const quantized q = quantize(PER_TENSOR, s, input);
  CHECK_MSG(*q.scales == *expected.scales && *q.zero_points == *expected.zero_points &&
                !memcmp(q.bytes, expected.bytes, s.rows * s.depth),
            "%s: %g changed the quantizer's other results", case_name, bad);
  expected.scales = hold(4 * (expected.scale_count = s.rows));
  for (int64_t i = 0; i < s.rows; i++) expected.scales[i] = i == row ? NAN : *q.scales;
  check_layer(&w, SPARQ_F32, PER_TENSOR, input, expected);
  end_case();
}

static const uint8_t zeros[1 << 17];
static float output[16];

/* `call` sees a valid layer of 4 outputs, and options for 3 rows, once `spoil` has changed them. */
#define REFUSED(status, words, spoil, call)                                                                  \
  do {                                                                                                       \
    const float scales[4] = {1, 1, 1, 1};                                                                    \
    int32_t zero_points[3] = {0, 255, 7};                                                                    \
    sparq_layer layer = {.struct_size = sizeof layer, .weights = zeros, .scales = scales, .scale_count = 4}; \
    layer.input_type = SPARQ_U8, layer.weight_type = SPARQ_I8, layer.input_quantization = PER_ROW;           \
    sparq_run_options options = {sizeof options, scales, 3, zero_points, 3, NULL, 0, {0}, {0}};              \
    (void)layer, (void)options, spoil;                                                                       \
    CHECK_REFUSED(words, output, CHECK_MSG(call == SPARQ_##status, "%s: %s", words, sparq_last_error()));    \
  } while (0)
#define CREATE_REFUSED(status, words, spoil) \
  REFUSED(status, words, spoil, sparq_linear_create(&layer, 4, 5, (void*)output))
#define RUN_REFUSED(words, spoil) REFUSED(INVALID_ARGUMENT, words, spoil, create_and_run(&layer, &options))
#define QUANTIZE_REFUSED(words, ...) REFUSED(INVALID_ARGUMENT, words, (void)0, sparq_quantize(__VA_ARGS__))

static sparq_status create_and_run(const sparq_layer* layer, const sparq_run_options* options) {
  sparq_linear* linear;
  CHECK_RUNS(sparq_linear_create(layer, 4, 5, &linear));
  const sparq_status status = sparq_linear_run_with(linear, NULL, 3, zeros, 5, output, 4, options);
  sparq_linear_destroy(linear);
  return status;
}

/* Weights that sparq_quantize_weights rounds are modest. Those, and weights just past the limit, give exact sums on
 * the largest inputs. */
static void check_rounded_weights(uint64_t* state, int64_t outputs, int64_t depth) {
  NAME_CASE("%d x %d weights", (int)outputs, (int)depth);
  float *weights = fractions(state, outputs * depth), *scales = hold(4 * outputs);
  for (int64_t i = 0; i < outputs * depth; i++) weights[i] *= i < depth || i % 7 == 0 ? 0 : (float)(1 + i / depth);
  int8_t* bytes = hold(outputs * depth);
  CHECK_RUNS(sparq_quantize_weights(outputs, depth, weights, bytes, scales));
  for (int64_t i = 0; i < outputs * depth; i++) {
    const float scale = scales[i / depth];
    CHECK(fabsf(bytes[i] * scale - weights[i]) <= 0.5001f * scale && bytes[i] > -128);
    CHECK(i < depth || scale <= (float)(1 + i / depth) / 63);
    CHECK(i % depth % 2 == 0 || abs(bytes[i - 1] + bytes[i]) <= 128);
  }
  uint8_t* input = memset(hold(9 * depth), 255, 9 * depth);
  int32_t* sums = hold(4 * 9 * outputs);
  for (int pair = 128; pair <= 129; pair++) {
    bytes[depth] = 64, bytes[depth + 1] = (int8_t)(pair - 64);
    const sparq_layer layer = {.struct_size = sizeof layer,
                               .input_type = SPARQ_U8,
                               .weight_type = SPARQ_I8,
                               .output_type = SPARQ_I32,
                               .weights = bytes,
                               .strategy = SPARQ_STRATEGY_DENSE};
    sparq_linear* linear;
    CHECK_RUNS(sparq_linear_create(&layer, outputs, depth, &linear));
    CHECK_RUNS(sparq_linear_run(linear, NULL, 9, input, depth, sums, outputs));
    sparq_linear_destroy(linear);
    for (int64_t i = 0; i < 9 * outputs; i++) {
      int32_t sum = 0;
      for (int64_t step = 0; step < depth; step++) sum += 255 * bytes[i % outputs * depth + step];
      CHECK(sums[i] == sum);
    }
  }
  weights[depth] = INFINITY;
  CHECK_RUNS(sparq_quantize_weights(outputs, depth, weights, bytes, scales));
  CHECK(isnan(scales[1]) && isfinite(scales[2]));
  end_case();
}

static void check_refusals(void) {
  NAME_CASE("refusals");
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NHWC, 5, 4, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
  CREATE_REFUSED(UNSUPPORTED, "output_type", layer.output_type = SPARQ_I32);
  CREATE_REFUSED(UNSUPPORTED, "output_type", (layer.output_type = SPARQ_U8, layer.output_scale = 1));
  CREATE_REFUSED(UNSUPPORTED, "weight_type", layer.input_type = layer.weight_type = SPARQ_F32);
  CREATE_REFUSED(UNSUPPORTED, "input_quantization", (layer.input_type = SPARQ_F32, layer.input_quantization = 0));
  CREATE_REFUSED(INVALID_ARGUMENT, "scale_count = 3", layer.scale_count = 3);
  CREATE_REFUSED(INVALID_ARGUMENT, "scale_count = 0", (layer.input_type = SPARQ_F32, layer.scale_count = 0));
  REFUSED(UNSUPPORTED, "in_features", layer.scale_count = 1, sparq_linear_create(&layer, 1, 65794, (void*)output));
  REFUSED(UNSUPPORTED, "input_quantization", (void)0, sparq_conv_create(&layer, &shape, (void*)output));
  REFUSED(UNSUPPORTED, "input_quantization", (void)0, sparq_conv_once(&layer, &shape, NULL, 1, 1, 1, zeros, output));

  REFUSED(INVALID_ARGUMENT, "input_scales", (void)0, create_and_run(&layer, NULL));
  RUN_REFUSED("input_scale_count = 0", options.input_scale_count = 0);
  RUN_REFUSED("input_scale_count = 2", options.input_scale_count = 2);
  RUN_REFUSED("input_scales is null", options.input_scales = NULL);
  RUN_REFUSED("input_zero_point_count = 2", options.input_zero_point_count = 2);
  RUN_REFUSED("input_zero_points is null", options.input_zero_points = NULL);
  RUN_REFUSED("input_zero_points[2] = 256", zero_points[2] = 256);
  RUN_REFUSED("input_zero_points[0] = -1", zero_points[0] = -1);
  RUN_REFUSED("input_zero_points[1] = 255", layer.input_type = SPARQ_I8);
  RUN_REFUSED("input_scales", layer.input_type = SPARQ_F32);
  RUN_REFUSED("input_scales", layer.input_quantization = SPARQ_INPUT_FIXED);
  RUN_REFUSED("input_zero_points", (layer.input_type = SPARQ_F32, options.input_scale_count = 0));
  RUN_REFUSED("options->struct_size = 8", options.struct_size = 8);
  RUN_REFUSED("input_scale_count = 2",
              (options.residual = scales, options.residual_stride = 4, options.input_scale_count = 2));

  const float x[6] = {1, 2, 3, 4, 5, 6};
  void *y = output, *s = output + 4, *z = output + 8;
  QUANTIZE_REFUSED("mode", SPARQ_INPUT_FIXED, 2, 3, x, 3, y, 3, s, z);
  QUANTIZE_REFUSED("mode = 3", 3, 2, 3, x, 3, y, 3, s, z);
  QUANTIZE_REFUSED("rows = -1", PER_ROW, -1, 3, x, 3, y, 3, s, z);
  QUANTIZE_REFUSED("columns = -1", PER_ROW, 2, -1, x, 3, y, 3, s, z);
  QUANTIZE_REFUSED("input is null", PER_ROW, 2, 3, NULL, 3, y, 3, s, z);
  QUANTIZE_REFUSED("input_stride = 2", PER_ROW, 2, 3, x, 2, y, 3, s, z);
  QUANTIZE_REFUSED("output is null", PER_TENSOR, 2, 3, x, 3, NULL, 3, s, z);
  QUANTIZE_REFUSED("output_stride = 2", PER_TENSOR, 2, 3, x, 3, y, 2, s, z);
  QUANTIZE_REFUSED("scales is null", PER_ROW, 2, 3, x, 3, y, 3, NULL, z);
  QUANTIZE_REFUSED("zero_points is null", PER_TENSOR, 2, 3, x, 3, y, 3, s, NULL);
  REFUSED(INVALID_ARGUMENT, "columns = -1", (void)0, sparq_quantize_weights(2, -1, x, y, s));
  REFUSED(INVALID_ARGUMENT, "weights is null", (void)0, sparq_quantize_weights(2, 3, NULL, y, s));
  REFUSED(INVALID_ARGUMENT, "scales is null", (void)0, sparq_quantize_weights(2, 3, x, y, NULL));
}

int main(void) {
  /* Empty ones, a few rows, rows worth threads, more rows than are quantized at a time, and a great depth. */
  const sizes shapes[] = {{0, 5, 7, 0},      {3, 0, 7, 0},     {3, 5, 0, 1},    {1, 1, 1, 0},
                          {1, 203, 517, 0},  {2, 37, 131, 1},  {5, 70, 65, 2},  {17, 33, 301, 0},
                          {90, 141, 411, 3}, {601, 19, 40, 1}, {7, 17, 9001, 0}};
  const form forms[] = {{SPARQ_I8, SPARQ_STRATEGY_DENSE, 0, 0, true, false, false},
                        {SPARQ_U8, SPARQ_STRATEGY_DENSE, 0, 120, true, false, false},
                        {SPARQ_I8, SPARQ_STRATEGY_AUTO, 70, -3, false, false, false},
                        {SPARQ_I8, SPARQ_STRATEGY_SPARSE, 60, 0, true, false, false},
                        {SPARQ_I8, SPARQ_STRATEGY_SPARSE, 97, 0, false, true, false},
                        {SPARQ_U8, SPARQ_STRATEGY_AUTO, 85, 100, true, true, false}};
  uint64_t state = 1;
  check_vectors();
  for (size_t i = 0; i < COUNT(forms); i++) {
    form f = forms[i];
    for (size_t shape = 0; shape < COUNT(shapes); shape++) {
      if (is_too_large(shapes[shape])) continue;
      f.with_stages = (i + shape) % 2;
      check_floats(&state, f, shapes[shape], PER_ROW);
      check_integers(&state, f, shapes[shape]);
      f.with_stages = !f.with_stages;
      check_floats(&state, f, shapes[shape], PER_TENSOR);
    }
    check_extremes(&state, f, SPARQ_F32);
    check_extremes(&state, f, SPARQ_U8);
    check_spoiled_tensor(&state, f, i % 3 == 0 ? (i ? -NAN : NAN) : i % 3 == 1 ? INFINITY : -INFINITY);
  }
  for (sparq_strategy strategy = SPARQ_STRATEGY_DENSE; strategy <= SPARQ_STRATEGY_SPARSE; strategy++)
    check_deepest(SPARQ_I8, 65793, strategy), check_deepest(SPARQ_U8, 33025, strategy);
  check_rounded_weights(&state, 19, 2), check_rounded_weights(&state, 50, 333);
  check_refusals();
  return 0;
}
