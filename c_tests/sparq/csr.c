/* A layer from CSR arrays equals the one from its dense matrix, and bad arrays are refused by position. */
#include "refusal.h"

enum { OUTPUTS = 70, INPUTS = 2100, ROWS = 9, MOST = 2 * OUTPUTS * INPUTS };

static int32_t narrow[2][MOST];
static int64_t wide[2][MOST];
static float values[MOST], dense[OUTPUTS * INPUTS], input[ROWS * INPUTS], output[2][ROWS * OUTPUTS];

static void put(sparq_dtype type, void* array, size_t at, int value) {
  if (type == SPARQ_F32) ((float*)array)[at] = (float)value;
  else if (type == SPARQ_BF16) ((uint16_t*)array)[at] = bf16_from_float((float)value);
  else if (type == SPARQ_F16) ((uint16_t*)array)[at] = f16_from_float((float)value);
  else ((uint8_t*)array)[at] = (uint8_t)value;
}

/* Each row's entries are in a random order, and a fifth of the weights are split into two entries. */
static size_t draw(uint64_t* state, sparq_dtype type, int zero, int percent) {
  size_t count = 0;
  for (int row = 0; row < OUTPUTS; row++) {
    static int order[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
      const int other = (int)uniform(state, 0, i);
      order[i] = order[other], order[other] = i;
    }
    for (int i = 0; i < INPUTS; i++) {
      int left = uniform(state, 0, 99) < percent * (row % 3) / 2 ? (int)uniform(state, -100, 100) : 0;
      put(type, dense, (size_t)row * INPUTS + order[i], zero + left);
      for (int parts = uniform(state, 0, 4) ? left != 0 : 2 * (left != 0 || i == 0); parts > 0; parts--, count++) {
        const int part = left / parts;
        put(type, values, count, zero + part), left -= part;
        wide[1][count] = narrow[1][count] = order[i];
      }
    }
    wide[0][row + 1] = narrow[0][row + 1] = (int32_t)count;
  }
  return count;
}

static void check_equal(sparq_dtype type, int32_t zero, int percent, size_t index_bytes) {
  const bool floats = type != SPARQ_U8 && type != SPARQ_I8;
  uint64_t state = 7;
  const size_t count = draw(&state, type, zero, percent);
  const sparq_csr csr = {sizeof csr, index_bytes, index_bytes == 4 ? (void*)narrow[0] : (void*)wide[0],
                         index_bytes == 4 ? (void*)narrow[1] : (void*)wide[1], count};
  sparq_layer layer = {.struct_size = sizeof layer, .weight_type = type, .weights = dense};
  layer.input_type = floats ? SPARQ_F32 : SPARQ_I8, layer.output_type = floats ? SPARQ_F32 : SPARQ_I32;
  layer.weight_zero_points = &zero, layer.weight_zero_point_count = 1, layer.strategy = SPARQ_STRATEGY_DENSE;
  for (size_t i = 0; i < ROWS * INPUTS; i++) put(layer.input_type, input, i, (int)uniform(&state, -8, 8));
  sparq_linear* layers[2];
  sparq_operator_info info[2] = {{.struct_size = sizeof *info}, {.struct_size = sizeof *info}};
  CHECK(sparq_linear_create(&layer, OUTPUTS, INPUTS, &layers[0]) == SPARQ_OK);
  layer.weights = values;
  for (layer.strategy = SPARQ_STRATEGY_AUTO; layer.strategy <= SPARQ_STRATEGY_SPARSE; layer.strategy++) {
    CHECK_MSG(sparq_linear_create_csr(&layer, &csr, OUTPUTS, INPUTS, &layers[1]) == SPARQ_OK, "%s", sparq_last_error());
    for (int rows = 1; rows <= ROWS; rows += ROWS - 1) {
      for (int i = 0; i < 2; i++) {
        CHECK(sparq_linear_run(layers[i], NULL, rows, input, INPUTS, output[i], OUTPUTS) == SPARQ_OK);
        CHECK(sparq_linear_info(layers[i], rows, &info[i]) == SPARQ_OK);
      }
      CHECK(!memcmp(output[0], output[1], sizeof(float) * rows * OUTPUTS) && info[0].density == info[1].density);
    }
    sparq_linear_destroy(layers[1]);
  }
  sparq_linear_destroy(layers[0]);
}

#define REFUSED(status, words, spoil)                                                                        \
  do {                                                                                                       \
    int32_t starts[] = {0, 2, 2, 3}, columns[] = {4, 0, 1}, zero = 0;                                        \
    int8_t weights[] = {100, 28, -5};                                                                        \
    sparq_csr csr = {sizeof csr, 4, starts, columns, 3};                                                     \
    sparq_layer layer = {.struct_size = sizeof layer, .weights = weights, .weight_zero_points = &zero};      \
    layer.input_type = SPARQ_U8, layer.weight_type = SPARQ_I8, layer.output_type = SPARQ_I32;                \
    layer.weight_zero_point_count = 1;                                                                       \
    sparq_linear* out[1];                                                                                    \
    spoil;                                                                                                   \
    CHECK_REFUSED(words, out, CHECK(sparq_linear_create_csr(&layer, &csr, 3, 5, out) == SPARQ_##status));    \
  } while (0)

static void check_refusals(void) {
  REFUSED(INVALID_ARGUMENT, "row_starts[0] = 1", starts[0] = 1);
  REFUSED(INVALID_ARGUMENT, "row_starts[2] = 1 falls", starts[2] = 1);
  REFUSED(INVALID_ARGUMENT, "row_starts[3] = 4 is past", starts[3] = 4);
  REFUSED(INVALID_ARGUMENT, "column_indices[2] = 5", columns[2] = 5);
  REFUSED(INVALID_ARGUMENT, "column_indices[1] = -1", columns[1] = -1);
  REFUSED(INVALID_ARGUMENT, "weights[1] repeats row 0 and column 4, whose sum 128", columns[1] = 4);
  REFUSED(INVALID_ARGUMENT, "index_bytes = 2", csr.index_bytes = 2);
  REFUSED(INVALID_ARGUMENT, "entry_count", csr.entry_count = SIZE_MAX);
  REFUSED(INVALID_ARGUMENT, "csr->struct_size = 8", csr.struct_size = 8);
  REFUSED(INVALID_ARGUMENT, "row_starts is null", csr.row_starts = NULL);
  REFUSED(INVALID_ARGUMENT, "column_indices is null", csr.column_indices = NULL);
  REFUSED(INVALID_ARGUMENT, "weights is null", layer.weights = NULL);
  REFUSED(UNSUPPORTED, "weight_zero_points[0] = 200", zero = 200);
}

/* The dense matrix would take 16 GiB. */
static void check_large_diagonal(void) {
  enum { SIDE = 1 << 16 };
  for (int i = 0; i <= SIDE; i++) narrow[0][i] = i, values[i] = (float)(i % 7), dense[i] = 2;
  const sparq_csr csr = {sizeof csr, 4, narrow[0], narrow[0], SIDE};
  const sparq_layer layer = {.struct_size = sizeof layer, .weights = values};
  sparq_linear* linear;
  sparq_operator_info info = {.struct_size = sizeof info};
  CHECK(sparq_linear_create_csr(&layer, &csr, SIDE, SIDE, &linear) == SPARQ_OK);
  CHECK(sparq_linear_info(linear, 1, &info) == SPARQ_OK && info.bytes < 8 << 20);
  CHECK(sparq_linear_run(linear, NULL, 1, dense, SIDE, dense + SIDE, SIDE) == SPARQ_OK);
  for (int i = 0; i < SIDE; i++) CHECK(dense[SIDE + i] == 2 * (i % 7));
  sparq_linear_destroy(linear);
}

int main(void) {
  for (int percent = 0; percent <= 100; percent += too_large(1e7) ? 100 : 50) {
    check_equal(SPARQ_F32, 0, percent, 4);
    check_equal(SPARQ_BF16, 0, percent, 8);
    check_equal(SPARQ_F16, 0, percent, 4);
    check_equal(SPARQ_I8, 0, percent, 8);
    check_equal(SPARQ_U8, 110, percent, 4);
  }
  check_refusals();
  check_large_diagonal();
  return 0;
}
