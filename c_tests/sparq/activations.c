/* The smooth activations against f64 over all of f32's range, and with residuals in each kind of layer.
 * `activations STEP` tries every STEP-th float, and prints the largest errors. */
#include "support.h"

#include "problems.h"
#include "reference.h"
#include "runs.h"

/* The bounds that docs/layers.md states, as shares of max(1, |x|). */
static const struct {
  sparq_activation activation;
  const char* name;
  double error;
} curves[] = {{SPARQ_ACTIVATION_GELU, "GELU", 2.5e-7},
              {SPARQ_ACTIVATION_GELU_TANH, "GELU_TANH", 1.5e-7},
              {SPARQ_ACTIVATION_SILU, "SILU", 1.5e-7},
              {SPARQ_ACTIVATION_HARD_SWISH, "HARD_SWISH", 1.5e-7}};

static double activate(sparq_activation activation, double x) {
  if (activation == SPARQ_ACTIVATION_NONE || isnan(x)) return x;
  if (x == -INFINITY) return 0;
  switch (activation) {
    case SPARQ_ACTIVATION_RELU: return fmax(x, 0);
    case SPARQ_ACTIVATION_RELU6: return fmin(fmax(x, 0), 6);
    case SPARQ_ACTIVATION_GELU: return x / 2 * erfc(-x / sqrt(2));
    case SPARQ_ACTIVATION_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case SPARQ_ACTIVATION_SILU: return x / (1 + exp(-x));
    default: return x * fmin(fmax(x + 3, 0), 6) / 6;
  }
}

enum { BATCH = 1001 };

/* The largest error over some values, which reach the activation as the residual of a layer of zeros. */
static double largest_error(const sparq_linear* linear, size_t curve, const float x[BATCH]) {
  const sparq_run_options options = {.struct_size = sizeof options, .residual = x, .residual_stride = BATCH};
  float y[BATCH];
  double largest = 0;
  CHECK_RUNS(sparq_linear_run_with(linear, NULL, 1, &(float){0}, 1, y, BATCH, &options));
  for (int i = 0; i < BATCH; i++) {
    const double expected = activate(curves[curve].activation, x[i]);
    const double error = isfinite(x[i]) ? fabs(y[i] - expected) / fmax(1, fabs(x[i])) : 0;
    /* Far below zero, the share of |x| would allow nonsense. */
    const bool is_sane = isnan(x[i]) ? isnan(y[i]) : isinf(x[i]) ? y[i] == expected : x[i] > -30 || fabs(y[i]) < 1e-11;
    CHECK_MSG(is_sane && error <= curves[curve].error, "%s(%.9g) is %.9g, not %.9g", case_name, x[i], y[i], expected);
    largest = fmax(largest, error);
  }
  return largest;
}

static double check_range(size_t curve, uint64_t step) {
  NAME_CASE("%s", curves[curve].name);
  static const float zeros[BATCH];
  const sparq_layer layer = {.struct_size = sizeof layer, .weights = zeros, .activation = curves[curve].activation};
  sparq_linear* linear;
  CHECK_RUNS(sparq_linear_create(&layer, BATCH, 1, &linear));
  float x[BATCH] = {INFINITY, -INFINITY, NAN, -NAN, FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_MIN, 0x1p-149f, -0x1p-149f, -0.0f};
  double largest = largest_error(linear, curve, x);
  for (int i = 0; i < BATCH; i++) x[i] = (i - BATCH / 2) * 0.5f;
  largest = fmax(largest, largest_error(linear, curve, x));
  for (uint64_t next = 0; next >> 32 == 0;) {
    for (int i = 0; i < BATCH; i++, next += step) memcpy(x + i, &(uint32_t){(uint32_t)next}, sizeof *x);
    largest = fmax(largest, largest_error(linear, curve, x));
  }
  sparq_linear_destroy(linear);
  return largest;
}

static sparq_status call_with(const job* j, const prepared* operator, sparq_context* context, void* output,
                              const sparq_run_options* options) {
  const problem* p = &j->p;
  if (p->entry == CONV_ONCE) return call(j, operator, context, output);
  if (p->entry == CONV)
    return sparq_conv_run_with(operator->conv, context, p->batch, p->height, p->width, j->input.data, output, options);
  return sparq_linear_run_with(operator->linear, context, p->width, j->input.data, j->input.line_step, output,
                               j->output.line_step, options);
}

/* Runs into the job's output, and checks that threads and a residual in the output change no bit of it. */
static void run_stages(const job* j, const tensor* residual) {
  sparq_context *pool = make_context(4, on_this_thread, NULL), *threads = make_context(3, on_new_threads, NULL);
  sparq_context* const contexts[] = {NULL, NULL, pool, threads};
  prepared operator;
  CHECK_OK(j, prepare(j, 1, &operator));
  for (size_t way = 0; way < COUNT(contexts); way++) {
    tensor y = j->output;
    if (way == 0) erase_output(j);
    else y.data = placed(NULL, y.bytes);
    sparq_run_options options = {.struct_size = sizeof options};
    if (residual && way % 2) FOR_EACH(at, y) set(&y, at, get(residual, at));
    if (residual) options.residual = way % 2 ? y.data : residual->data;
    options.residual_stride = j->p.entry == LINEAR ? y.line_step : -1;
    requests_of_this_thread = 0;
    CHECK_OK(j, call_with(j, &operator, contexts[way], y.data, &options));
    CHECK_MSG(way != 1 || j->p.entry == CONV_ONCE || !requests_of_this_thread, "%s: a warm call allocated", case_name);
    CHECK_MSG(!memcmp(y.data, j->output.data, y.bytes), "%s: way %d gives other bits", case_name, (int)way);
  }
  release(&operator);
  sparq_context_destroy(pool);
  sparq_context_destroy(threads);
}

/* The same layer with a plain f32 output, which is itself checked against loops, gives what the stages start from. */
static void check_stages(problem p, sparq_activation activation, bool with_residual) {
  if (p.output_type == SPARQ_I32) p.output_type = SPARQ_F32;
  job j = make_job(p);
  with_residual &= p.output_type == SPARQ_F32 && p.entry != CONV_ONCE;
  p.output_type = SPARQ_F32;
  job plain = make_job(p);
  /* The usual bias and scales would leave few sums where the activations bend. */
  for (int64_t o = 0; o < p.outputs; o++) {
    if (is_float(p.input_type)) set(&plain.bias, AT(o), get(&plain.bias, AT(o)) / 100);
    set(&plain.scales, AT(o), get(&plain.scales, AT(o)) / 16);
  }
  j.layer.bias = plain.layer.bias, j.layer.scales = plain.layer.scales;
  j.layer.activation = activation, j.layer.output_scale = 0.03f;
  run_and_check(&plain, NULL);
  NAME_CASE("%.150s, activation %d, residual %d", j.name, activation, with_residual);

  uint64_t state = 1;
  tensor residual = plain.output;
  residual.data = placed(NULL, residual.bytes);
  FOR_EACH(at, residual) set(&residual, at, with_residual ? 3 * fraction(&state) : 0);
  run_stages(&j, with_residual ? &residual : NULL);
  FOR_EACH(at, j.output) {
    const double sum = get(&plain.output, at), added = get(&residual, at), actual = get(&j.output, at);
    double expected = activate(activation, sum + added);
    double tolerance = isfinite(sum) ? 1e-6 * (1 + fabs(sum) + fabs(added)) : 0;
    if (j.p.output_type != SPARQ_F32) {
      const double low = j.p.output_type == SPARQ_I8 ? -128 : 0;
      expected = fmin(fmax(expected / j.layer.output_scale + OUTPUT_ZERO_POINT, low), low + 255), tolerance = 0.501;
    }
    CHECK_MSG(isnan(expected) ? isnan(actual) : actual == expected || fabs(actual - expected) <= tolerance,
              "%s: output (%d, %d, %d, %d) is %.9g, not %.9g", case_name, (int)at[0], (int)at[1], (int)at[2],
              (int)at[3], actual, expected);
  }
  free_job(&j);
  free_job(&plain);
  end_case();
}

/* The layers that quantize their input have output stages of their own. */
static void check_quantizing_layer(sparq_dtype type, sparq_activation activation, int64_t rows) {
  NAME_CASE("weight type %d, activation %d, %d rows", type, activation, (int)rows);
  const sizes s = {rows, 37, 32, 1};
  uint64_t state = 1;
  uint8_t* weights = hold(s.outputs * 34);
  for (int64_t i = 0; i < s.outputs * 34; i++) weights[i] = i % 34 == 1 ? 0x20 : (uint8_t)next_draw(&state);
  sparq_layer layer = {.struct_size = sizeof layer, .weight_type = type, .weights = weights};
  layer.bias = fractions(&state, s.outputs), layer.scales = &(float){0.01f}, layer.scale_count = 1;
  if (type == SPARQ_I8) layer.input_quantization = SPARQ_INPUT_PER_ROW;
  const float *input = fractions(&state, rows * s.depth), *residual = fractions(&state, rows * s.outputs), *outputs[2];
  for (int i = 0; i < 2; i++, layer.activation = activation) {
    sparq_linear* linear;
    CHECK_RUNS(sparq_linear_create(&layer, s.outputs, s.depth, &linear));
    outputs[i] = run_every_way(linear, s, input, sizeof *input, (sparq_run_options){.residual = residual});
    sparq_linear_destroy(linear);
  }
  for (int64_t i = 0; i < rows * s.outputs; i++)
    CHECK_MSG(fabs(outputs[1][i] - activate(activation, outputs[0][i])) <= 1e-6 * (1 + fabs(outputs[0][i])),
              "%s: %.9g became %.9g", case_name, outputs[0][i], outputs[1][i]);
  end_case();
}

static float output[64];

/* Prepares and runs a valid problem with a residual, once `spoil` has changed the job or the options. */
#define REFUSED(status, words, kind, types, spoil)                                                           \
  do {                                                                                                       \
    static const float residual[COUNT(output)];                                                              \
    job j = make_job((problem){kind, types, SIZES(3, 4, 5)});                                                \
    sparq_run_options options = {.struct_size = sizeof options, .residual = residual, .residual_stride = 4}; \
    spoil;                                                                                                   \
    CHECK_REFUSED(words, output, CHECK_MSG(attempt(&j, &options) == SPARQ_##status, "%s", words));           \
    free_job(&j);                                                                                            \
  } while (0)

static sparq_status attempt(const job* j, const sparq_run_options* options) {
  prepared operator;
  sparq_status status = prepare(j, 1, &operator);
  if (status == SPARQ_OK) status = call_with(j, &operator, NULL, output, options);
  release(&operator);
  return status;
}

static void check_refusals(void) {
  for (entry e = LINEAR; e <= CONV; e += CONV - LINEAR) {
    for (size_t i = 0; i < COUNT(curves); i++)
      REFUSED(UNSUPPORTED, curves[i].name, e, TYPES(U8, I8, I32), j.layer.activation = curves[i].activation);
    REFUSED(UNSUPPORTED, "residual", e, TYPES(U8, I8, I32), (void)0);
    REFUSED(UNSUPPORTED, "residual", e, TYPES(U8, I8, U8), (void)0);
    REFUSED(INVALID_ARGUMENT, "input is null", e, FLOATS, j.input.data = NULL);
    REFUSED(INVALID_ARGUMENT, "options->struct_size = 0", e, FLOATS, options.struct_size = 0);
    REFUSED(INVALID_ARGUMENT, "input_scales", e, FLOATS,
            (options.input_scales = residual, options.input_scale_count = 1));
  }
  REFUSED(INVALID_ARGUMENT, "residual_stride = 3", LINEAR, FLOATS, options.residual_stride = 3);
  REFUSED(INVALID_ARGUMENT, "residual_stride = -4", LINEAR, FLOATS, options.residual_stride = -4);
  REFUSED(INVALID_ARGUMENT, "residual_stride", LINEAR, FLOATS, options.residual_stride = INT64_MAX);
  REFUSED(INVALID_ARGUMENT, "residual_stride = 5", LINEAR, FLOATS,
          (options.residual = output, options.residual_stride = 5));
}

int main(int argc, char** argv) {
  const uint64_t step = argc > 1 ? strtoull(argv[1], NULL, 10) : too_large(1e8) ? 200003 : 10007;
  CHECK(step > 0);
  for (size_t i = 0; i < COUNT(curves); i++) printf("%s: %.3g\n", curves[i].name, check_range(i, step));

  int turn = 0;
  for (size_t i = 0; i < COUNT(typical); i++) {
    if (is_layer(typical[i].entry) && !too_large(5 * multiply_adds(typical[i])))
      check_stages(typical[i], curves[turn++ % COUNT(curves)].activation, true);
  }
  /* Sums that take several passes over the depth must meet the residual once. */
  const problem deep[] = {{LINEAR, FLOATS, SIZES(13, 21, 9000), .gap = 1},
                          {LINEAR, FLOATS, SIZES(13, 21, 9000), SPARSE},
                          {LINEAR, TYPES(U8, I8, F32), SIZES(13, 21, 20000)},
                          {LINEAR, TYPES(U8, I8, F32), SIZES(13, 21, 20000), SPARSE},
                          {CONV, FLOATS, SIZES(5, 9, 600), SQUARE(5, 3)}};
  for (size_t i = 0; i < COUNT(deep); i++) {
    if (!too_large(5 * multiply_adds(deep[i]))) check_stages(deep[i], SPARQ_ACTIVATION_NONE, true);
  }
  uint64_t state = 1;
  for (int round = 0; round < (too_large(1e8) ? 63 : 420); round++) {
    const entry entries[] = {LINEAR, CONV, LINEAR, CONV, CONV_ONCE};
    check_stages(any_problem(&state, entries[round % 5], 8, 3e5), round % 7, round % 3);
  }
  for (size_t i = 0; i < 4 * COUNT(curves); i++)
    check_quantizing_layer(i & 1 ? SPARQ_Q8_0 : SPARQ_I8, curves[i / 4].activation, i & 2 ? 1 : 11);
  check_refusals();
  return 0;
}
