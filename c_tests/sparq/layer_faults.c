/* Corners of the documented rules for layers and products: scales, the order of the output stages, and memory. */
#include "problems.h"
#include "reference.h"

#define EACH_STRATEGY(p) for (p.strategy = SPARQ_STRATEGY_AUTO; p.strategy <= SPARQ_STRATEGY_SPARSE; p.strategy++)
#define COUNT(array) (sizeof array / sizeof *array)
#define TAPS(size, taps) .height = size, .kernel = {taps, taps}

static void fill_with(const tensor* t, double value) { FOR_EACH(at, *t) set(t, at, value); }

static void expect_creation(const job* j, const char* refusal) {
  prepared operator;
  const sparq_status status = prepare(j, 1, &operator);
  if (refusal) {
    CHECK_MSG(status == SPARQ_INVALID_ARGUMENT && !operator.linear && !operator.conv, "%s: no refusal of %s", j->name,
              refusal);
    CHECK_MSG(strstr(sparq_last_error(), refusal), "the error \"%s\" lacks \"%s\"", sparq_last_error(), refusal);
  } else {
    CHECK_OK(j, status);
  }
  release(&operator);
}

static void scales_must_be_finite(void) {
  const struct {
    float value;
    const char *as_output_scale, *as_scale;
  } cases[] = {{0, "output_scale = 0", NULL},
               {NAN, "output_scale = NaN", "scales[3] = NaN"},
               {INFINITY, "output_scale = inf", "scales[3] = inf"},
               {-INFINITY, "output_scale = -inf", "scales[3] = -inf"},
               {0x1p-130f, "output_scale = ", NULL}, /* Its reciprocal is infinite. */
               {-2, NULL, NULL}};
  const entry entries[] = {LINEAR, CONV};
  const sparq_dtype outputs[] = {SPARQ_U8, SPARQ_I8, SPARQ_F32, SPARQ_I32};
  for (size_t e = 0; e < COUNT(entries); e++)
    for (size_t o = 0; o < COUNT(outputs); o++)
      for (size_t c = 0; c < COUNT(cases); c++) {
        job j = make_job((problem){entries[e], SPARQ_U8, SPARQ_I8, outputs[o], SIZES(2, 5, 7), .per_channel = true});
        /* A field that the types do not use is not read. */
        j.layer.output_scale = cases[c].value;
        expect_creation(&j, type_bytes(outputs[o]) == 1 ? cases[c].as_output_scale : NULL);
        j.layer.output_scale = 1;
        set(&j.scales, AT(3), cases[c].value);
        expect_creation(&j, outputs[o] != SPARQ_I32 ? cases[c].as_scale : NULL);
        free_job(&j);
      }
}

/* Inputs of 10, a scale of 1, and for even and odd outputs one weight of 1 and of -1. */
static job make_plus_and_minus_ten(problem p) {
  job j = make_job(p);
  fill_with(&j.input, 10);
  fill_with(&j.weights, 0);
  fill_with(&j.scales, 1);
  for (int64_t o = 0; o < p.outputs; o++) set(&j.weights, AT(o), o % 2 ? -1 : 1);
  j.layer.input_zero_point = j.layer.output_zero_point = 0;
  return j;
}

/* The sign of a zero counts. */
static void expect_outputs(const job* j, double even, double odd) {
  erase_output(j);
  CHECK_OK(j, run(j, NULL));
  FOR_EACH(at, j->output) {
    const double got = get(&j->output, at), wanted = at[1] % 2 ? odd : even;
    CHECK_MSG(got == wanted && !signbit(got) == !signbit(wanted), "%s: output %" PRId64 " is %.9g, not %.9g", j->name,
              at[1], got, wanted);
  }
}

/* ExecuTorch's operators have no way to refuse a scale. */
static void one_shot_convolution_takes_any_scale(void) {
  problem p = {CONV_ONCE, TYPES(I8, I8, I8), SIZES(5, 4, 3)};
  EACH_STRATEGY(p) {
    job j = make_plus_and_minus_ten(p);
    j.layer.output_scale = 0;
    expect_outputs(&j, 127, -128);
    j.layer.output_scale = NAN;
    expect_outputs(&j, 0, 0);
    free_job(&j);
  }
}

/* Unpadded, so that every output has the same sum. */
static const problem shapes[] = {
    {LINEAR, SIZES(1, 2, 1)},
    {LINEAR, SIZES(1, 8, 64)},
    {LINEAR, SIZES(64, 8, 64)},
    {LINEAR, SIZES(65, 8, 64)},
    {LINEAR, SIZES(3, 70, 130)},
    {LINEAR, SIZES(20, 35, 1100)},
    {CONV, SIZES(9, 20, 6), TAPS(9, 3)},
    {CONV, SIZES(9, 20, 6), TAPS(9, 3), NHWC},
    {CONV, SIZES(21, 20, 20), TAPS(6, 3), .groups = 20},
    {CONV, SIZES(9, 20, 20), TAPS(6, 3), .groups = 20, .layout = SPARQ_NHWC_DEPTHWISE},
    {CONV_ONCE, SIZES(9, 20, 6), TAPS(9, 3)},
    {CONV_ONCE, SIZES(9, 20, 20), TAPS(6, 3), .groups = 20, .layout = SPARQ_NHWC_DEPTHWISE},
};

static problem with_types(problem p, sparq_dtype input, sparq_dtype weight, sparq_dtype output) {
  p.input_type = input, p.weight_type = weight, p.output_type = output;
  return p;
}

static void activation_comes_before_the_output_scale(void) {
  for (size_t i = 0; i < COUNT(shapes); i++) {
    problem p = with_types(shapes[i], TYPES(I8, I8, I8));
    EACH_STRATEGY(p) {
      job j = make_plus_and_minus_ten(p);
      j.layer.output_scale = -1;
      for (j.layer.rounding = SPARQ_ROUND_EVEN; j.layer.rounding <= SPARQ_ROUND_AWAY; j.layer.rounding++) {
        j.layer.activation = SPARQ_ACTIVATION_RELU;
        expect_outputs(&j, -10, 0);
        j.layer.activation = SPARQ_ACTIVATION_RELU6;
        expect_outputs(&j, -6, 0);
      }
      free_job(&j);
    }
  }
}

static void relu_keeps_the_sign_of_zero(void) {
  for (size_t i = 0; i < COUNT(shapes); i++) {
    problem p = with_types(shapes[i], TYPES(I8, I8, F32));
    EACH_STRATEGY(p) {
      job j = make_plus_and_minus_ten(p);
      j.layer.activation = SPARQ_ACTIVATION_RELU;
      fill_with(&j.scales, 0);
      expect_outputs(&j, 0.0, -0.0);
      free_job(&j);
    }
  }
}

/* Ones that are added to a bias of 2^24 one at a time are all lost. */
static void bias_comes_after_the_sum(void) {
  for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
    problem p = with_types(shapes[i / 2], SPARQ_F32, i % 2 ? SPARQ_BF16 : SPARQ_F32, SPARQ_F32);
    p.per_channel = true;
    EACH_STRATEGY(p) {
      job j = make_job(p);
      fill_with(&j.input, 1);
      fill_with(&j.weights, 1);
      fill_with(&j.bias, 0x1p24);
      const float wanted = (float)depth_of(&j) + 0x1p24f;
      expect_outputs(&j, wanted, wanted);
      free_job(&j);
    }
  }
}

static void dense_weights_are_held_at_their_size(void) {
  const sparq_dtype types[][3] = {
      {FLOATS}, {TYPES(F32, BF16, F32)}, {TYPES(U8, I8, U8)}, {TYPES(I8, I8, I32)}, {TYPES(U8, U8, F32)}};
  const int size = too_large(2048 * 2048) ? 512 : 2048;
  for (size_t i = 0; i < COUNT(types); i++) {
    job j = make_job((problem){LINEAR, types[i][0], types[i][1], types[i][2], SIZES(1, size, size),
                               .strategy = SPARQ_STRATEGY_DENSE});
    prepared operator;
    sparq_operator_info info = {.struct_size = sizeof info};
    CHECK_OK(&j, prepare(&j, 1, &operator));
    CHECK_OK(&j, sparq_linear_info(operator.linear, 1, &info));
    CHECK_MSG(info.bytes <= 1.1 * j.weights.bytes, "%s: holds %zu bytes for %zu", j.name, info.bytes, j.weights.bytes);
    release(&operator);
    free_job(&j);
  }
}

/* These items of C share no element, but lie neither one after another nor side by side within a line. */
static void refused_batch_layout_is_not_called_an_overlap(void) {
  const float ones[4] = {1, 1, 1, 1};
  float c[16];
  CHECK_REFUSED("c_batch_stride = 4", c,
                CHECK(sparq_gemm_f32(NULL, 3, 2, 2, 2, 1, ones, SPARQ_ROW_MAJOR, 2, 0, ones, SPARQ_ROW_MAJOR, 2, 0, 0,
                                     c, SPARQ_ROW_MAJOR, 6, 4) == SPARQ_INVALID_ARGUMENT));
  CHECK_MSG(!strstr(sparq_last_error(), "overlap"), "%s", sparq_last_error());
}

int main(void) {
  scales_must_be_finite();
  one_shot_convolution_takes_any_scale();
  activation_comes_before_the_output_scale();
  relu_keeps_the_sign_of_zero();
  bias_comes_after_the_sum();
  dense_weights_are_held_at_their_size();
  refused_batch_layout_is_not_called_an_overlap();
  return 0;
}
