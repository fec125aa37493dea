/* int8 weights that use their whole range, as quantizing each channel gives them. Some of their pairs would saturate
 * x86's byte product, yet the sums are exact, the bytes are widened only where that is no slower, and the operator
 * holds little more than them. */
#include "support.h"

#include <sparq.h>

enum { N = 200, K = 576, MOST_ROWS = 70, INPUT_ZERO_POINT = 77 };

static int8_t weights[N][K];
static uint8_t input[MOST_ROWS * K];
static int32_t output[MOST_ROWS * N];

/* Each channel is bell-shaped, and has pairs at both ends of the range. */
static void draw(void) {
  uint64_t state = 4;
  for (int n = 0; n < N; n++) {
    for (int k = 0; k < K; k++) {
      int sum = 0;
      for (int part = 0; part < 4; part++) sum += (int)uniform(&state, -31, 31);
      weights[n][k] = (int8_t)sum;
    }
    memset(&weights[n][2 * uniform(&state, 0, K / 2 - 1)], 127, 2);
    memset(&weights[n][2 * uniform(&state, 0, K / 2 - 1)], -128, 2);
  }
  for (size_t at = 0; at < sizeof input; at++) input[at] = (uint8_t)(at % 3 ? 255 : uniform(&state, 0, 255));
}

static void check_sums(int rows, bool channels_last) {
  for (int m = 0; m < rows; m++) {
    for (int n = 0; n < N; n++) {
      int32_t sum = 0;
      for (int k = 0; k < K; k++)
        sum += (input[channels_last ? m * K + k : k * rows + m] - INPUT_ZERO_POINT) * weights[n][k];
      CHECK_MSG(output[channels_last ? m * N + n : n * rows + m] == sum, "row %d of %d, channel %d", m, rows, n);
    }
  }
}

/* Zen 2 multiplies widened bytes as fast as clipped ones. */
static bool is_zen_2(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amdfam17h");
#else
  return false;
#endif
}

static void check_info(const sparq_operator_info* info) {
  const bool has_byte_products = strcmp(sparq_isa(), "portable") != 0 && strcmp(sparq_isa(), "neon") != 0;
  CHECK(info->multiply_bits == (has_byte_products && !is_zen_2() ? 8 : 16));
  /* Panels pad the channels to a multiple of 64 at most. */
  CHECK_MSG(info->bytes <= 1.1 * K * ((N + 63) / 64 * 64), "it holds %zu bytes", info->bytes);
}

int main(void) {
  draw();
  const int row_counts[] = {1, 2, 9, 33, MOST_ROWS};
  const sparq_layer layer = {.struct_size = sizeof layer,
                             .input_type = SPARQ_U8,
                             .weight_type = SPARQ_I8,
                             .output_type = SPARQ_I32,
                             .weights = weights,
                             .input_zero_point = INPUT_ZERO_POINT};
  sparq_operator_info info = {.struct_size = sizeof info};
  sparq_linear* linear;
  CHECK(sparq_linear_create(&layer, N, K, &linear) == SPARQ_OK && sparq_linear_info(linear, 1, &info) == SPARQ_OK);
  check_info(&info);
  for (int i = 0; i < 5 && !too_large(1.0 * row_counts[i] * N * K); i++) {
    CHECK(sparq_linear_run(linear, NULL, row_counts[i], input, K, output, N) == SPARQ_OK);
    check_sums(row_counts[i], true);
  }
  sparq_linear_destroy(linear);

  for (int channels_last = 0; channels_last < 2; channels_last++) {
    const sparq_conv_shape shape = {
        sizeof shape, channels_last ? SPARQ_NHWC : SPARQ_NCHW, K, N, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
    sparq_conv* conv;
    CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK && sparq_conv_info(conv, &info) == SPARQ_OK);
    check_info(&info);
    for (int i = 0; i < 5 && !too_large(1.0 * row_counts[i] * N * K); i++) {
      CHECK(sparq_conv_run(conv, NULL, 1, 1, row_counts[i], input, output) == SPARQ_OK);
      check_sums(row_counts[i], channels_last);
    }
    sparq_conv_destroy(conv);
  }
  return 0;
}
