/* A prepared operator holds its own copy of everything, and tells truly its engine, its density and its bytes. */
#include "heap.h"
#include "problems.h"
#include "reference.h"

static const problem layers[] = {
    {LINEAR, FLOATS, SIZES(128, 256, 512), .per_channel = true},
    {LINEAR, TYPES(F32, BF16, F32), SIZES(128, 256, 512)},
    {LINEAR, TYPES(U8, I8, U8), SIZES(128, 256, 512), .per_channel = true},
    {LINEAR, TYPES(U8, U8, F32), SIZES(128, 256, 512), .weight_zero_point = 128},
    {LINEAR, TYPES(F32, F16, F32), SIZES(128, 256, 512)},
    {CONV, FLOATS, SIZES(4, 128, 64), SQUARE(3, 3), NHWC},
    {CONV, TYPES(F32, F16, F32), SIZES(4, 128, 64), SQUARE(3, 3), NHWC},
    {CONV, TYPES(I8, I8, I8), SIZES(4, 128, 64), SQUARE(3, 3), .per_channel = true},
};

static void check_operator(problem p) {
  job j = make_job(p), source = make_job(p);
  prepared operator;
  CHECK_OK(&j, prepare(&j, 1, &operator)); /* This thread now has any scratch that preparing needs. */
  release(&operator);
  watch_heap(NEVER);
  CHECK_OK(&j, prepare(&source, 1, &operator));
  const size_t held = stop_watching().live_bytes;
  free_job(&source);
  CHECK_OK(&j, call(&j, &operator, NULL, j.output.data));
  check_output(&j);

  sparq_operator_info info = {.struct_size = sizeof info};
  CHECK_OK(&j,
           p.entry == LINEAR ? sparq_linear_info(operator.linear, 128, &info) : sparq_conv_info(operator.conv, &info));
  int64_t non_zeros = 0;
  FOR_EACH(at, j.weights) non_zeros += get(&j.weights, at) != get(&j.zero_points, AT(at[0]));
  CHECK_MSG(info.density == (double)non_zeros / elements(&j.weights), "%s: a density of %g", j.name, info.density);
  CHECK_MSG(info.bytes == held, "%s: reports %zu bytes, and holds %zu", j.name, info.bytes, held);
  const sparq_strategy engine = p.strategy        ? p.strategy
                                : p.percent_zeros ? SPARQ_STRATEGY_SPARSE
                                                  : SPARQ_STRATEGY_DENSE;
  CHECK_MSG(info.strategy == engine, "%s: engine %d at %d%% zeros", j.name, info.strategy, p.percent_zeros);
  const double most = engine == SPARQ_STRATEGY_DENSE ? 1.1 : 2;
  if (p.strategy != SPARQ_STRATEGY_SPARSE || p.percent_zeros)
    CHECK_MSG(info.bytes < most * j.weights.bytes, "%s: holds %zu of %zu bytes", j.name, info.bytes, j.weights.bytes);
  CHECK((info.format == SPARQ_FORMAT_DENSE) == (engine == SPARQ_STRATEGY_DENSE) && info.format <= SPARQ_FORMAT_BUNDLES);
  release(&operator);
  free_job(&j);
}

/* Packing pads the outputs to a vector at most, and a few outputs are not packed at all. */
static void check_narrow_layer(int outputs, double most_growth) {
  job j = make_job((problem){LINEAR, FLOATS, SIZES(1, outputs, 4096)});
  prepared operator;
  sparq_operator_info info = {.struct_size = sizeof info};
  CHECK_OK(&j, prepare(&j, 1, &operator));
  CHECK_OK(&j, sparq_linear_info(operator.linear, 1, &info));
  CHECK_MSG(info.bytes < most_growth * j.weights.bytes, "%s: holds %zu bytes", j.name, info.bytes);
  release(&operator);
  free_job(&j);
}

/* Around the crossovers, several formats would each win at some number of rows. */
static void check_memory_bound(problem p) {
  for (p.percent_zeros = 20; p.percent_zeros < 100; p.percent_zeros += 13) {
    job j = make_job(p);
    prepared operator;
    sparq_operator_info info = {.struct_size = sizeof info};
    CHECK_OK(&j, prepare(&j, 1, &operator));
    CHECK_OK(&j, sparq_linear_info(operator.linear, 1, &info));
    const size_t terms = 16 * (size_t)p.outputs + 4096;
    CHECK_MSG(info.bytes <= 2 * j.weights.bytes + terms, "%s: holds %zu bytes", j.name, info.bytes);
    release(&operator);
    free_job(&j);
  }
}

/* Each f16 is widened exactly: subnormals, infinities and NaN too. */
static void check_every_half(sparq_strategy strategy, int rows) {
  job j = make_job((problem){LINEAR, TYPES(F32, F16, F32), SIZES(rows, 1 << 16, 1), .strategy = strategy});
  for (int half = 0; half < 1 << 16; half++) ((uint16_t*)j.weights.data)[half] = (uint16_t)half;
  FOR_EACH(at, j.input) set(&j.input, at, 1);
  CHECK_OK(&j, run(&j, NULL));
  FOR_EACH(at, j.output) {
    const double actual = get(&j.output, at), expected = float_from_f16((uint16_t)at[1]);
    CHECK_MSG(isnan(expected) ? isnan(actual) : actual == expected, "%s: %g became %g", j.name, expected, actual);
  }
  free_job(&j);
}

int main(void) {
  for (int i = 0; i < 4; i++) check_every_half(i & 1 ? SPARQ_STRATEGY_SPARSE : SPARQ_STRATEGY_DENSE, i & 2 ? 17 : 1);
  for (size_t i = 0; layers[i].entry == LINEAR; i++) check_memory_bound(layers[i]);
  check_narrow_layer(1, 3);
  check_narrow_layer(16, 1.1);
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
    problem p = layers[i];
    if (too_large(multiply_adds(p))) p.width = 1;
    for (p.strategy = SPARQ_STRATEGY_AUTO; p.strategy <= SPARQ_STRATEGY_SPARSE; p.strategy++) {
      /* With 99% zeros, a sparse format is the fastest at every level. */
      for (p.percent_zeros = 0; p.percent_zeros <= 99; p.percent_zeros += 99) check_operator(p);
    }
  }
  return 0;
}
