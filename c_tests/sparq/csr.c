/* A layer from CSR arrays equals the one from its dense matrix, and its memory follows its entries. Bad arrays are
 * refused by position. */
#include "refusal.h"

#include <math.h>

enum { OUTPUTS = 70, INPUTS = 2100, ROWS = 9, MOST = 2 * OUTPUTS * INPUTS };

static int32_t narrow[2][MOST];
static int64_t wide[2][MOST];
static float values[MOST], dense[OUTPUTS * INPUTS], input[ROWS * INPUTS], output[2][ROWS * OUTPUTS];

static void put(sparq_dtype type, void* array, size_t at, int value) {
  if (type == SPARQ_F32) ((float*)array)[at] = (float)value;
  else if (type == SPARQ_BF16) ((uint16_t*)array)[at] = bf16_from_float((float)value);
  else if (type == SPARQ_F16) ((uint16_t*)array)[at] = f16_from_float((float)value);
  else if (type == SPARQ_I16) ((int16_t*)array)[at] = (int16_t)value;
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

#define REFUSED(status, words, spoil)                                                                     \
  do {                                                                                                    \
    int32_t starts[] = {0, 2, 2, 3}, columns[] = {4, 0, 1}, zero = 0;                                     \
    int8_t weights[] = {100, 28, -5};                                                                     \
    sparq_csr csr = {sizeof csr, 4, starts, columns, 3};                                                  \
    sparq_layer layer = {.struct_size = sizeof layer, .weights = weights, .weight_zero_points = &zero};   \
    layer.input_type = SPARQ_U8, layer.weight_type = SPARQ_I8, layer.output_type = SPARQ_I32;             \
    layer.weight_zero_point_count = 1;                                                                    \
    sparq_linear* out[1];                                                                                 \
    spoil;                                                                                                \
    CHECK_REFUSED(words, out, CHECK(sparq_linear_create_csr(&layer, &csr, 3, 5, out) == SPARQ_##status)); \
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

typedef struct {
  sparq_dtype input, weight, output;
  sparq_input_quantization quantization;
  int input_step, weight_step; /* Values are small multiples of these. */
  float scale;
  int32_t bias;
} layer_kind;

static size_t size_of(sparq_dtype type) { return type == SPARQ_F32 ? 4 : type == SPARQ_I16 ? 2 : 1; }

/* The first `rows_in_use` outputs have `per_row` entries each, in random columns. The input is written only in those
 * columns, so its other pages cost nothing. Memory may be a small multiple of the CSR arrays' size. */
static void check_cost(layer_kind kind, int64_t outputs, int64_t columns, int64_t rows_in_use, int64_t per_row) {
  const int64_t count = rows_in_use * per_row, zero_point = kind.input == SPARQ_F32 ? 0 : 3;
  const size_t input_bytes = columns * size_of(kind.input);
  int32_t *starts = calloc(outputs + 1, 4), *indices = calloc(count, 4), *bias = calloc(outputs, 4);
  int64_t* sums = calloc(outputs, sizeof *sums);
  void *weights = calloc(count, 4), *y = calloc(outputs, 4), *x = guarded_alloc(input_bytes, GUARD_AFTER);
  CHECK(starts && indices && bias && sums && weights && y);
  uint64_t state = 9;
  for (int64_t row = 0, entry = 0; row < outputs; starts[++row] = entry) {
    sums[row] = bias[row] = kind.bias;
    for (int64_t i = 0; row < rows_in_use && i < per_row; i++, entry++) {
      const int64_t share = columns / per_row, column = entry ? i * share + uniform(&state, 0, share - 1) : share - 1;
      const int weight = uniform(&state, -100, 100) * kind.weight_step, value = (column % 255 + 1) * kind.input_step;
      indices[entry] = column;
      put(kind.weight, weights, entry, weight);
      put(kind.input, x, column, value);
      sums[row] += (value - zero_point) * weight;
    }
  }

  const bool takes_scales = kind.quantization != SPARQ_INPUT_FIXED && kind.input != SPARQ_F32;
  const sparq_csr csr = {sizeof csr, 4, starts, indices, count};
  sparq_layer layer = {.struct_size = sizeof layer, .weights = weights, .bias = kind.bias ? bias : NULL};
  layer.input_type = kind.input, layer.weight_type = kind.weight, layer.output_type = kind.output;
  layer.scales = &kind.scale, layer.scale_count = 1, layer.output_scale = 1;
  layer.input_quantization = kind.quantization, layer.input_zero_point = zero_point;
  sparq_run_options options = {.struct_size = sizeof options};
  const float input_scale = 1;
  const int32_t input_zero_point = zero_point;
  if (takes_scales) {
    options.input_scales = &input_scale, options.input_scale_count = 1;
    options.input_zero_points = &input_zero_point, options.input_zero_point_count = 1;
  }
  sparq_linear* linear;
  sparq_operator_info info = {.struct_size = sizeof info};
  CHECK_MSG(sparq_linear_create_csr(&layer, &csr, outputs, columns, &linear) == SPARQ_OK, "%s", sparq_last_error());
  CHECK(sparq_linear_info(linear, 1, &info) == SPARQ_OK && info.format == SPARQ_FORMAT_COMPRESSED);
  CHECK_MSG(info.bytes <= (size_t)(16 * (count + outputs) + 8192), "%zu bytes for %d entries", info.bytes, (int)count);
  CHECK(sparq_linear_run_with(linear, NULL, 1, x, columns, y, outputs, &options) == SPARQ_OK);
  for (int64_t row = 0; row < outputs; row++) {
    const float real = kind.scale * (float)sums[row];
    if (kind.output == SPARQ_I16) CHECK(((int16_t*)y)[row] == nearbyintf(real));
    else CHECK(((float*)y)[row] == real);
  }
  sparq_linear_destroy(linear);
  guarded_free(x, input_bytes);
  free(starts), free(indices), free(bias), free(sums), free(weights), free(y);
}

static void cost_follows_the_entries(void) {
  static const layer_kind kinds[] = {
      {SPARQ_F32, SPARQ_F32, SPARQ_F32, SPARQ_INPUT_FIXED, 1, 1, 1, 0},
      {SPARQ_U8, SPARQ_I8, SPARQ_F32, SPARQ_INPUT_FIXED, 1, 1, 0.5f, 7},
      {SPARQ_U8, SPARQ_I8, SPARQ_F32, SPARQ_INPUT_FIXED, 1, 1, 0.5f, INT32_MAX}, /* Its sums leave i32. */
      {SPARQ_U8, SPARQ_I8, SPARQ_F32, SPARQ_INPUT_PER_ROW, 1, 1, 0.5f, 0},
      {SPARQ_I16, SPARQ_I8, SPARQ_I16, SPARQ_INPUT_FIXED, 127, 1, 0x1p-10f, 7},
      {SPARQ_I16, SPARQ_I16, SPARQ_I16, SPARQ_INPUT_FIXED, 127, 311, 0x1p-19f, 7},
  };
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    check_cost(kinds[i], 1000, 1000000, 1000, 10);
    if (too_large(1e9)) continue;
    check_cost(kinds[i], 100000, 100000, 100000, 10);
    check_cost(kinds[i], 100000, 1000000, 100000, 10);
    check_cost(kinds[i], 1000, INT32_MAX, 1, 1);
  }
}

/* The inputs run from 0 to 255, so quantizing them is exact. A longer row than sparq can quantize is refused. */
static void float_inputs_are_quantized_up_to_a_limit(void) {
  const layer_kind kind = {SPARQ_F32, SPARQ_I8, SPARQ_F32, SPARQ_INPUT_PER_ROW, 1, 1, 0.5f, 0};
  const int64_t limit = 3 << 20;
  check_cost(kind, 1000, 100000, 1000, 10);
  check_cost(kind, 1000, limit, 1000, 10);
  const int32_t starts[] = {0, 0};
  const sparq_csr csr = {sizeof csr, 4, starts, NULL, 0};
  sparq_layer layer = {.struct_size = sizeof layer, .weight_type = SPARQ_I8, .scales = &kind.scale, .scale_count = 1};
  layer.input_quantization = kind.quantization;
  sparq_linear* out[1];
  CHECK_REFUSED("in_features = 3145729", out,
                CHECK(sparq_linear_create_csr(&layer, &csr, 1, limit + 1, out) == SPARQ_UNSUPPORTED));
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
  cost_follows_the_entries();
  float_inputs_are_quantized_up_to_a_limit();
  return 0;
}
