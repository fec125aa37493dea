/* Layers from GGUF blocks and from MatMulNBits' arrays, against f64 products with their dequantized weights. */
#include "support.h"

#include "gguf_blocks.h"
#include "runs.h"

/* A GGUF type, or null and the attributes of MatMulNBits. */
typedef struct {
  const gguf_type* gguf;
  int bits, block;
  sparq_dtype scale_type;
  bool has_zero_points;
} format;

static format gguf_format(size_t i) { return (format){.gguf = gguf_types + i, .block = gguf_types[i].block}; }
static sparq_dtype type_of(format f) { return f.gguf ? f.gguf->type : SPARQ_U8; }
static size_t block_bytes(format f) { return f.gguf ? f.gguf->bytes : f.block * f.bits / 8; }

/* The inputs that are rounded with one scale. */
static int group_of(format f) { return f.gguf || f.block == 16 ? f.block : 32; }

typedef struct {
  format f;
  int64_t outputs, depth, blocks; /* Those of a row. */
  uint8_t *data, *scales, *zero_points;
  size_t bytes, scale_bytes, zero_point_bytes;
} weights;

/* sparq sums the quants and the offsets apart, so its f32 roundings follow the size that a weight can reach. */
typedef struct {
  double value, reach;
} weight;

static weight_parts nbits_weight(const weights* w, int64_t output, int64_t block, int i) {
  const format f = w->f;
  const int64_t number = output * w->blocks + block;
  const double scale = f.scale_type == SPARQ_F16 ? half_at(w->scales + 2 * number) : ((float*)w->scales)[number];
  const uint8_t* zero_points = w->zero_points + output * ((w->blocks * f.bits + 7) / 8);
  const int zero_point = f.has_zero_points ? planar(zero_points, 1, f.bits, (int)block) : 1 << (f.bits - 1);
  return (weight_parts){scale, planar(w->data + number * block_bytes(f), 1, f.bits, i) - zero_point, f.bits, 0};
}

static weight dequantize(const weights* w, int64_t output, int64_t at) {
  const int64_t block = at / w->f.block;
  const int i = (int)(at % w->f.block);
  const weight_parts p = w->f.gguf
                             ? gguf_weight(w->f.gguf, w->data + (output * w->blocks + block) * block_bytes(w->f), i)
                             : nbits_weight(w, output, block, i);
  return (weight){p.scale * p.quant + p.offset, ldexp(fabs(p.scale), p.bits) + fabs(p.offset)};
}

static uint8_t* random_bytes(uint64_t* state, size_t count) {
  uint8_t* bytes = hold(count);
  for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)next_draw(state);
  return bytes;
}

static void put_half(uint8_t* at, float value) {
  const uint16_t half = f16_from_float(value);
  memcpy(at, &half, sizeof half);
}

/* Weights stay below 2^-8, so that a huge row's sums are finite. */
static void draw_scales(uint64_t* state, const weights* w) {
  const gguf_type* t = w->f.gguf;
  for (int64_t i = 0; i < w->outputs * w->blocks; i++) {
    const float scale = ldexpf(fraction(state), -8 - (t ? t->range_bits : w->f.bits));
    uint8_t* block = w->data + i * block_bytes(w->f);
    if (!t && w->f.scale_type == SPARQ_F16) put_half(w->scales + 2 * i, scale);
    else if (!t) ((float*)w->scales)[i] = scale;
    else if (t->scale_at < 0) block[0] = (uint8_t)uniform(state, 112, 116);
    else put_half(block + t->scale_at, scale);
    if (t && t->offset_at >= 0) put_half(block + t->offset_at, ldexpf(fraction(state), t->block == 32 ? -9 : -15));
  }
}

/* Even the padding of a last block is random. */
static weights draw_weights(uint64_t* state, format f, sizes s) {
  weights w = {.f = f, .outputs = s.outputs, .depth = s.depth, .blocks = (s.depth + f.block - 1) / f.block};
  const size_t count = s.outputs * w.blocks;
  w.data = random_bytes(state, w.bytes = count * block_bytes(f));
  w.scales = hold(w.scale_bytes = f.gguf ? 0 : count * (f.scale_type == SPARQ_F16 ? 2 : 4));
  w.zero_point_bytes = f.has_zero_points ? s.outputs * ((w.blocks * f.bits + 7) / 8) : 0;
  w.zero_points = random_bytes(state, w.zero_point_bytes);
  draw_scales(state, &w);
  return w;
}

/* The arrays are spoiled afterwards, since the layer must have copied them. Every other layer is prepared on threads.
 */
static sparq_linear* create(const weights* w, const float* bias, sparq_activation activation) {
  void *data = placed(w->data, w->bytes), *scales = placed(w->scales, w->scale_bytes);
  sparq_layer layer = {
      .struct_size = sizeof layer, .weight_type = type_of(w->f), .weights = data, .activation = activation};
  if (bias) layer.bias = placed(bias, w->outputs * sizeof *bias);
  sparq_nbits nbits = {sizeof nbits, w->f.bits, w->f.block, w->f.scale_type, scales, w->outputs * w->blocks, NULL, 0};
  if (w->f.has_zero_points) nbits.zero_points = placed(w->zero_points, nbits.zero_point_bytes = w->zero_point_bytes);
  sparq_context* context = cases_ended % 2 ? make_context(3, on_new_threads, NULL) : NULL;
  layer.context = context;
  sparq_linear* linear;
  CHECK_RUNS(!w->f.gguf ? sparq_linear_create_nbits(&layer, &nbits, w->outputs, w->depth, &linear)
                        : sparq_linear_create(&layer, w->outputs, w->depth, &linear));
  sparq_context_destroy(context);
  memset(data, 0xFF, w->bytes), memset(scales, 0xFF, w->scale_bytes);
  return linear;
}

/* What a row's inputs become, and how far the documented bound lets each one move. */
static void round_row(const float* x, int64_t depth, format f, double* rounded, double* slack) {
  for (int64_t start = 0; start < depth; start += group_of(f)) {
    const int64_t end = start + group_of(f) < depth ? start + group_of(f) : depth;
    float largest = 0;
    for (int64_t i = start; i < end; i++) largest = fmaxf(largest, fabsf(x[i]));
    const float scale = largest / 127;
    for (int64_t i = start; i < end; i++) {
      rounded[i] = scale ? (double)scale * nearbyintf(x[i] / scale) : 0;
      slack[i] = largest ? largest / 254.0 + 0x1p-149 : 0;
    }
  }
}

/* The last rows, which take other kernels on their own, give the same bits as in the whole batch. */
static void check_batches(const sparq_linear* linear, sizes s, const float* input, const float* output) {
  float* own = hold(3 * s.outputs * sizeof *own);
  for (int64_t rows = 1; rows <= 3 && rows < s.rows; rows++) {
    const float* whole = output + (s.rows - rows) * s.outputs;
    CHECK_RUNS(sparq_linear_run(linear, NULL, rows, input + (s.rows - rows) * s.depth, s.depth, own, s.outputs));
    for (int64_t i = 0; i < rows * s.outputs; i++)
      CHECK_MSG(isnan(whole[i]) ? isnan(own[i]) : !memcmp(own + i, whole + i, sizeof *own),
                "%s: output %d of %d rows is %.9g, not %.9g", case_name, (int)i, (int)rows, own[i], whole[i]);
  }
}

/* An output lies within the bound of the true product, and within f32 roundings of that with the rounded inputs. */
static void check_product(const weights* w, sizes s, const float* input, const float* bias, const float* residual,
                          bool relu) {
  sparq_linear* linear = create(w, bias, relu ? SPARQ_ACTIVATION_RELU : SPARQ_ACTIVATION_NONE);
  const float* output = run_every_way(linear, s, input, sizeof *input, (sparq_run_options){.residual = residual});
  if (!residual) check_batches(linear, s, input, output);
  sparq_linear_destroy(linear);
  weight* all = hold(s.outputs * s.depth * sizeof *all);
  for (int64_t i = 0; i < s.outputs * s.depth; i++) all[i] = dequantize(w, i / s.depth, i % s.depth);
  double *rounded = hold(s.depth * sizeof *rounded), *slack = hold(s.depth * sizeof *slack);
  for (int64_t row = 0; row < s.rows; row++) {
    const float* x = input + row * s.depth;
    bool is_finite = true, is_subnormal = false;
    round_row(x, s.depth, w->f, rounded, slack);
    for (int64_t i = 0; i < s.depth; i++) is_finite &= !!isfinite(x[i]), is_subnormal |= slack[i] && slack[i] < FLT_MIN;
    for (int64_t o = 0; o < s.outputs; o++) {
      const double first = bias ? bias[o] : 0, second = residual ? residual[row * s.outputs + o] : 0;
      double exact = first + second, near = exact, bound = 0, magnitude = fabs(first) + fabs(second);
      for (int64_t i = 0; i < s.depth; i++) {
        const double value = all[o * s.depth + i].value;
        exact += value * x[i], near += value * rounded[i], bound += fabs(value) * slack[i];
        magnitude += all[o * s.depth + i].reach * fabs(rounded[i]);
      }
      if (relu) exact = fmax(exact, 0), near = fmax(near, 0);
      const double actual = output[row * s.outputs + o];
      const double roundings = 0x1p-21 * magnitude + (is_subnormal ? 0x1p-149 * s.depth : 0);
      CHECK_MSG(!is_finite
                    ? isnan(actual)
                    : fabs(actual - exact) <= bound + roundings && (is_subnormal || fabs(actual - near) <= roundings),
                "%s: output (%d, %d) is %.9g, not %.9g within %.3g or %.9g within %.3g", case_name, (int)row, (int)o,
                actual, exact, bound, near, roundings);
    }
  }
  end_case();
}

static void name_case(const char* what, format f, sizes s) {
  NAME_CASE("%s, type %d, %d bits, blocks of %d, scale type %d, zero points %d, %d x %d x %d", what, type_of(f), f.bits,
            f.block, f.scale_type, f.has_zero_points, (int)s.rows, (int)s.outputs, (int)s.depth);
}

static sizes fitted(format f, sizes s) {
  if (f.gguf) s.depth = (s.depth + f.block - 1) / f.block * f.block;
  return s;
}

static void check_random(uint64_t* state, format f, sizes s) {
  if (is_too_large(s = fitted(f, s))) return;
  name_case("random", f, s);
  const weights w = draw_weights(state, f, s);
  float* input = fractions(state, s.rows * s.depth);
  for (int64_t i = 0; i < s.rows * s.depth; i++) input[i] *= 1 << i / 16 % 7;
  const int stages = (int)uniform(state, 0, 7);
  const float *bias = fractions(state, s.outputs), *residual = fractions(state, s.rows * s.outputs);
  check_product(&w, s, input, stages & 1 ? bias : NULL, stages & 2 ? residual : NULL, stages & 4);
}

/* The largest products of either sign, which would saturate a 16-bit sum. */
static void check_largest_products(uint64_t* state, format f, int64_t rows) {
  const sizes s = fitted(f, (sizes){rows, 19, 150, 1});
  name_case("largest products", f, s);
  weights w = draw_weights(state, f, s);
  const size_t row_bytes = w.blocks * block_bytes(f);
  for (int64_t o = 0; o < s.outputs; o++) memset(w.data + o * row_bytes, "\xFF\x00\x80\x7F\x77"[o % 5], row_bytes);
  draw_scales(state, &w);
  float* input = hold(s.rows * s.depth * sizeof *input);
  for (int64_t i = 0; i < s.rows * s.depth; i++) input[i] = i / s.depth % 2 ? 1 : -1;
  check_product(&w, s, input, NULL, NULL, false);
}

static void check_extremes(uint64_t* state, format f) {
  const sizes s = fitted(f, (sizes){4 * ROW_KINDS, 19, 150, 1});
  name_case("extreme rows", f, s);
  const weights w = draw_weights(state, f, s);
  check_product(&w, s, extreme_rows(state, s.rows, s.depth), NULL, NULL, false);
  check_largest_products(state, f, 4);
  check_largest_products(state, f, 33);
}

static void check_info(uint64_t* state, format f) {
  const sizes s = {1, 256, 1024, 0};
  name_case("info", f, s);
  const weights w = draw_weights(state, f, s);
  sparq_linear* linear = create(&w, NULL, SPARQ_ACTIVATION_NONE);
  sparq_operator_info info = {.struct_size = sizeof info};
  CHECK_RUNS(sparq_linear_info(linear, 1, &info));
  CHECK(info.format == SPARQ_FORMAT_BLOCKS && info.density == 1 && (size_t)info.bytes >= w.bytes);
  CHECK_MSG(info.bytes <= 1.1 * (w.bytes + w.scale_bytes + w.zero_point_bytes), "%s: %d bytes", case_name,
            (int)info.bytes);
  sparq_linear_destroy(linear);
  end_case();
}

/* Any bytes are accepted, NaN scales too, and come back as they were. The layer is worth several threads to prepare. */
static void check_round_trip(uint64_t* state, format f, sizes s) {
  name_case("round trip", f, s);
  weights w = draw_weights(state, f, s);
  w.data = random_bytes(state, w.bytes);
  sparq_linear* linear = create(&w, NULL, SPARQ_ACTIVATION_NONE);
  void *back = placed(NULL, w.bytes), *out[1];
  if (f.gguf) {
    CHECK_RUNS(sparq_linear_get_weights(linear, back, w.bytes));
    CHECK_MSG(!memcmp(back, w.data, w.bytes), "%s", case_name);
    CHECK_REFUSED("bytes = ", out, CHECK(sparq_linear_get_weights(linear, out, w.bytes - 1) == SPARQ_INVALID_ARGUMENT));
    CHECK_REFUSED("bytes = ", out, CHECK(sparq_linear_get_weights(linear, out, w.bytes + 1) == SPARQ_INVALID_ARGUMENT));
    CHECK(sparq_linear_get_weights(linear, NULL, w.bytes) == (w.bytes ? SPARQ_INVALID_ARGUMENT : SPARQ_OK));
  } else {
    CHECK_REFUSED("weight_type", out, CHECK(sparq_linear_get_weights(linear, out, w.bytes) == SPARQ_UNSUPPORTED));
  }
  sparq_linear_destroy(linear);
  end_case();
}

/* `dequantize` has the bits of gguf's, and sparq gives each of those weights back for a row that picks it. */
static void check_vectors(void) {
  tsv row;
  for (tsv_open(&row, "gguf-blocks.tsv"); tsv_next(&row);) {
    size_t type = 0;
    while (!tsv_is(&row, "type", gguf_types[type].name)) CHECK(++type < COUNT(gguf_types));
    const format f = gguf_format(type);
    NAME_CASE("%s:%d", row.path, row.line);
    uint8_t block[256];
    const weights w = {f, 1, f.block, 1, block, block, NULL, block_bytes(f), 0, 0};
    for (size_t i = 0; i < w.bytes; i++) CHECK(sscanf(tsv_text(&row, "bytes") + 2 * i, "%2hhx", block + i) == 1);
    float values[256], *input = hold(f.block * f.block * sizeof *input);
    for (int i = 0; i < f.block; i++) values[i] = (float)dequantize(&w, 0, i).value, input[i * f.block + i] = 127;
    tsv_check_digest(&row, digest_floats(DIGEST_START, values, f.block));
    check_product(&w, (sizes){f.block, 1, f.block, 0}, input, NULL, NULL, false);
  }
}

/* `call` sees a valid layer of 2 outputs and 40 inputs, in 3 blocks each, once `spoil` has changed it. */
#define REFUSED(status, words, spoil, call)                                                            \
  do {                                                                                                 \
    static const uint8_t zeros[1024];                                                                  \
    sparq_layer layer = {.struct_size = sizeof layer, .weight_type = SPARQ_U8, .weights = zeros};      \
    sparq_nbits nbits = {sizeof nbits, 4, 16, SPARQ_F32, zeros, 6, zeros, 4};                          \
    void* out[1];                                                                                      \
    (void)nbits, spoil;                                                                                \
    CHECK_REFUSED(words, out, CHECK_MSG(call == SPARQ_##status, "%s: %s", words, sparq_last_error())); \
  } while (0)
#define NBITS_REFUSED(status, words, spoil) \
  REFUSED(status, words, spoil, sparq_linear_create_nbits(&layer, &nbits, 2, 40, (void*)out))
#define GGUF_REFUSED(status, words, spoil, depth) \
  REFUSED(status, words, (layer.weight_type = type_of(f), spoil), sparq_linear_create(&layer, 2, depth, (void*)out))

static void check_nbits_refusals(void) {
  NBITS_REFUSED(INVALID_ARGUMENT, "bits = 2", nbits.bits = 2);
  NBITS_REFUSED(INVALID_ARGUMENT, "bits = -4", nbits.bits = -4);
  NBITS_REFUSED(INVALID_ARGUMENT, "block_size = 0", nbits.block_size = 0);
  NBITS_REFUSED(INVALID_ARGUMENT, "block_size = 8", nbits.block_size = 8);
  NBITS_REFUSED(INVALID_ARGUMENT, "block_size = 48", nbits.block_size = 48);
  NBITS_REFUSED(INVALID_ARGUMENT, "block_size = 512", nbits.block_size = 512);
  NBITS_REFUSED(INVALID_ARGUMENT, "scale_type = 99", nbits.scale_type = 99);
  NBITS_REFUSED(UNSUPPORTED, "scale_type", nbits.scale_type = SPARQ_BF16);
  NBITS_REFUSED(INVALID_ARGUMENT, "scale_count = 5", nbits.scale_count = 5);
  NBITS_REFUSED(INVALID_ARGUMENT, "scale_count = 7", nbits.scale_count = 7);
  NBITS_REFUSED(INVALID_ARGUMENT, "scales is null", nbits.scales = NULL);
  NBITS_REFUSED(INVALID_ARGUMENT, "zero_point_bytes = 3", nbits.zero_point_bytes = 3);
  NBITS_REFUSED(INVALID_ARGUMENT, "zero_point_bytes = 4", nbits.bits = 8);
  NBITS_REFUSED(INVALID_ARGUMENT, "nbits->struct_size = 8", nbits.struct_size = 8);
  NBITS_REFUSED(INVALID_ARGUMENT, "weights is null", layer.weights = NULL);
  NBITS_REFUSED(UNSUPPORTED, "weight_type", layer.weight_type = SPARQ_I8);
  NBITS_REFUSED(UNSUPPORTED, "weight_type", layer.weight_type = SPARQ_Q4_0);
  NBITS_REFUSED(UNSUPPORTED, "input_type", layer.input_type = SPARQ_U8);
  NBITS_REFUSED(UNSUPPORTED, "output_type", layer.output_type = SPARQ_I32);
  REFUSED(INVALID_ARGUMENT, "nbits is null", (void)0, sparq_linear_create_nbits(&layer, NULL, 2, 40, (void*)out));
}

static void check_gguf_refusals(format f) {
  GGUF_REFUSED(INVALID_ARGUMENT, "in_features", (void)0, f.block / 2);
  GGUF_REFUSED(INVALID_ARGUMENT, "in_features = 257", (void)0, 257);
  GGUF_REFUSED(UNSUPPORTED, "in_features", (void)0, 1 << 21);
  GGUF_REFUSED(INVALID_ARGUMENT, "weights is null", layer.weights = NULL, 256);
  GGUF_REFUSED(UNSUPPORTED, "input_type", layer.input_type = SPARQ_I8, 256);
  GGUF_REFUSED(UNSUPPORTED, "input_type", layer.input_type = type_of(f), 256);
  GGUF_REFUSED(UNSUPPORTED, "output_type", layer.output_type = SPARQ_U8, 256);
  GGUF_REFUSED(UNSUPPORTED, "input_quantization", layer.input_quantization = SPARQ_INPUT_PER_ROW, 256);
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NHWC, 256, 2, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
  const int32_t starts[3] = {0};
  const sparq_csr csr = {sizeof csr, 4, starts, starts, 0};
  REFUSED(UNSUPPORTED, "weight_type", layer.weight_type = type_of(f), sparq_conv_create(&layer, &shape, (void*)out));
  REFUSED(UNSUPPORTED, "weight_type", layer.weight_type = type_of(f),
          sparq_conv_once(&layer, &shape, NULL, 1, 1, 1, zeros, out));
  REFUSED(UNSUPPORTED, "weight_type", layer.weight_type = type_of(f),
          sparq_linear_create_csr(&layer, &csr, 2, 256, (void*)out));
}

int main(void) {
  /* Empty ones, a row worth threads, many rows, more rows than one task takes, and a great depth. */
  const sizes shapes[] = {{0, 5, 32, 0},     {3, 0, 32, 0},     {3, 5, 0, 1},    {1, 1, 1, 0},
                          {1, 530, 1030, 0}, {67, 101, 500, 3}, {601, 9, 40, 1}, {5, 17, 20000, 0}};
  const format some_nbits[] = {{NULL, 4, 16, SPARQ_F32, true}, {NULL, 8, 128, SPARQ_F16, true}};
  uint64_t state = 1;
  check_vectors();
  for (size_t i = 0; i < COUNT(gguf_types) + COUNT(some_nbits); i++) {
    const format f = i < COUNT(gguf_types) ? gguf_format(i) : some_nbits[i - COUNT(gguf_types)];
    for (size_t shape = 0; shape < COUNT(shapes); shape++) check_random(&state, f, shapes[shape]);
    for (int rows = 1; rows <= 14; rows++) check_random(&state, f, (sizes){rows, 71 - 5 * rows, 290, rows % 2});
    for (int rows = 32; rows <= 35; rows++) check_random(&state, f, (sizes){rows, 17, 290, 0});
    check_info(&state, f);
    check_round_trip(&state, f, (sizes){0, 299, 1024, 0});
    check_round_trip(&state, f, (sizes){0, 1, 256, 0});
    check_round_trip(&state, f, (sizes){0, 3, 0, 0});
    if (f.gguf) check_extremes(&state, f), check_gguf_refusals(f);
  }
  /* Rows that take several passes through the staging memory, and several blocks of the depth in L2. */
  check_random(&state, gguf_format(0), (sizes){150, 3, 20000, 0});
  for (int i = 0; i < 40; i++) {
    const format f = {NULL, i & 1 ? 8 : 4, 16 << i / 8, i & 2 ? SPARQ_F16 : SPARQ_F32, i & 4};
    check_random(&state, f, (sizes){1, uniform(&state, 1, 70), uniform(&state, 1, 3 * f.block), 0});
    check_random(&state, f, (sizes){uniform(&state, 2, 15), uniform(&state, 1, 70), uniform(&state, 1, 700), 2});
    check_extremes(&state, f);
    check_info(&state, f);
  }
  check_nbits_refusals();
  return 0;
}
