/* Each bad argument gets a status, and a message that names it, before any work: the output is untouched. */
#include "pool.h"
#include "problems.h"
#include "reference.h"

#define TOO_LARGE (INT64_C(1) << 31)
#define LARGEST (TOO_LARGE - 1)

static int64_t output[1024]; /* Stands for every output. */
static void* const out = output;

/* Spoils `j`, a copy of the valid job `base`, or its problem `p`, and makes the call. */
#define REFUSED_AS(status, words, spoil, ...)                                                                   \
  do {                                                                                                          \
    job j = base;                                                                                               \
    problem* const p = &j.p;                                                                                    \
    (void)p, (void)(spoil);                                                                                     \
    CHECK_REFUSED(words, output, CHECK_MSG((__VA_ARGS__) == status, "%s: no refusal of %s", base.name, words)); \
  } while (0)
#define REFUSED(words, ...) REFUSED_AS(SPARQ_INVALID_ARGUMENT, words, 0, __VA_ARGS__)
#define SPOILED(words, spoil) REFUSED_AS(SPARQ_INVALID_ARGUMENT, words, spoil, attempt(&j))
#define UNSUPPORTED(words, spoil) REFUSED_AS(SPARQ_UNSUPPORTED, words, spoil, attempt(&j))

/* Gives a size each kind of impossible value. */
#define BAD_SIZES(name, field)                                  \
  do {                                                          \
    SPOILED(name " = -1", field = -1);                          \
    SPOILED(name " = 2147483648", field = TOO_LARGE);           \
    SPOILED(name " = -9223372036854775808", field = INT64_MIN); \
  } while (0)

/* A short one, then one with more bytes than this version knows: they pass only while they are zero. */
#define BAD_STRUCT_SIZES(name, valid, ...)                               \
  do {                                                                   \
    struct {                                                             \
      __typeof__(valid) known;                                           \
      int64_t later;                                                     \
    } longer = {valid, 0};                                               \
    longer.known.struct_size = sizeof valid - 1;                         \
    REFUSED(name "->struct_size", __VA_ARGS__);                          \
    longer.known.struct_size = SIZE_MAX;                                 \
    REFUSED(name "->struct_size", __VA_ARGS__);                          \
    longer.known.struct_size = sizeof longer;                            \
    CHECK_OK(&base, __VA_ARGS__);                                        \
    longer.later = 1;                                                    \
    REFUSED_AS(SPARQ_UNSUPPORTED, name "->struct_size", 0, __VA_ARGS__); \
  } while (0)

/* A job whose output is null has a null one, and any other has ours. */
static sparq_status attempt(job* j) {
  if (j->output.data) j->output.data = output;
  return run(j, NULL);
}

static job valid(problem p) {
  job j = make_job(p);
  run_and_check(&j, NULL);
  return j;
}

static void contexts(void) {
  job base = valid((problem){GEMM, FLOATS, SIZES(1, 1, 1)});
  REFUSED("threads = -1", sparq_context_create(-1, out));
  REFUSED("out is null", sparq_context_create(1, NULL));
  REFUSED("threads = -1", sparq_context_create_with_pool(-1, on_this_thread, NULL, out));
  REFUSED("parallel_for is null", sparq_context_create_with_pool(1, NULL, NULL, out));
  REFUSED("out is null", sparq_context_create_with_pool(1, on_this_thread, NULL, NULL));
  sparq_context_destroy(NULL);
  free_job(&base);
}

/* In f32, a row-major B takes these small products to checks of their own. */
static void gemm(sparq_dtype type, int64_t batch, bool a_by_columns, bool b_by_rows) {
  job base =
      valid((problem){GEMM, type, type, type, SIZES(3, 4, 5), .batch = batch, .transposed = {a_by_columns, b_by_rows}});
  BAD_SIZES("batch", p->batch);
  BAD_SIZES(" m", p->width);
  BAD_SIZES(" n", p->outputs);
  BAD_SIZES(" k", p->channels);
  SPOILED(" a is null", j.input.data = NULL);
  SPOILED(" b is null", j.weights.data = NULL);
  SPOILED(" c is null", j.output.data = NULL);
  SPOILED(a_by_columns ? "lda = 2" : "lda = 4", j.input.line_step--);
  SPOILED(b_by_rows ? "ldb = 3" : "ldb = 4", j.weights.line_step--);
  SPOILED("ldb = -5", j.weights.line_step = -5);
  SPOILED("ldc = 3", j.output.line_step = 3);
  SPOILED("ldc = -4", j.output.line_step = -4);
  SPOILED("lda = 9223372036854775807", j.input.line_step = INT64_MAX);
  SPOILED("lda", p->width = p->channels = j.input.line_step = LARGEST);
  SPOILED("a_batch_stride = -1", j.input.step[0] = -1);
  if (batch > 1) {
    SPOILED("c_batch_stride = 0", j.output.step[0] = 0);
    SPOILED("c_batch_stride = 11", j.output.step[0] = 11);
    SPOILED("c_batch_stride", j.output.step[0] = INT64_MAX);
  }
  const void* x = base.input.data;
  REFUSED("b_batch_stride = -1", sparq_gemm_f32(NULL, batch, 1, 1, 1, 1, x, 0, 1, 0, x, 0, 1, -1, 0, out, 0, 1, 1));
#define MAJORS(f, a, b, c) f(NULL, 1, 1, 1, 1, 1, x, a, 1, 0, x, b, 1, 0, 0, out, c, 1, 0)
#define GEMM_WITH(...) (type == SPARQ_F32 ? MAJORS(sparq_gemm_f32, __VA_ARGS__) : MAJORS(sparq_gemm_bf16, __VA_ARGS__))
  REFUSED("a_major = 2", GEMM_WITH(2, 0, 0));
  REFUSED("b_major = -1", GEMM_WITH(0, -1, 0));
  REFUSED("c_major = 256", GEMM_WITH(0, 0, 256));
  free_job(&base);
}

static void gemmlowp(entry e, sparq_dtype type, int64_t m) {
  job base = valid((problem){e, SPARQ_U8, SPARQ_U8, type, SIZES(m, 4, 5)});
  SPOILED("m = -1", p->width = -1);
  SPOILED("k = -2147483648", p->channels = INT32_MIN);
  SPOILED("n = -1", p->outputs = -1);
  SPOILED(e == EIGHT_BIT ? " a is null" : "lhs is null", j.input.data = NULL);
  SPOILED(e == EIGHT_BIT ? " b is null" : "rhs is null", j.weights.data = NULL);
  SPOILED(e == EIGHT_BIT ? " c is null" : "result is null", j.output.data = NULL);
  if (e != META && m > 1) SPOILED(e == EIGHT_BIT ? "ldc = 3" : "result_stride = 3", j.output.line_step = 3);
  if (e == EIGHT_BIT) SPOILED("ldb = 4", j.weights.line_step = 4);
  free_job(&base);
}

/* Like SPOILED, for one element of an array of the matrix. */
#define BROKEN(words, type, array, index, value)     \
  do {                                               \
    type* element = (type*)base.csc.array + (index); \
    const type kept = *element;                      \
    SPOILED(words, *element = value);                \
    *element = kept;                                 \
  } while (0)

static void csc(entry e) {
  job base = valid((problem){e, TYPES(U8, I8, I32), SIZES(3, 4, 5)});
  const size_t count = base.csc.value_count;
  BAD_SIZES("rows", j.csc.rows);
  BAD_SIZES("columns", j.csc.columns);
  BAD_SIZES("col_size", p->outputs);
  SPOILED("col_size = 5", p->outputs = 5);
  SPOILED("ldc = 3", j.output.line_step = 3);
  SPOILED(" a is null", j.input.data = NULL);
  SPOILED(" c is null", j.output.data = NULL);
  SPOILED("column_starts is null", j.csc.column_starts = NULL);
  SPOILED("values is null", j.csc.values = NULL);
  SPOILED("value_count", j.csc.value_count--);
  BROKEN("column_starts[0] = -1", int32_t, column_starts, 0, -1);
  BROKEN("column_starts[1]", int32_t, column_starts, 2, 1);
  BROKEN("2147483647", int32_t, column_starts, 2, INT32_MAX);
  BROKEN("column_starts[4] = -1", int32_t, column_starts, 4, -1);
  const sparq_csc* b = &base.csc;
  const sparq_block block = {0, 3, 0, 4};
  sparq_csc_image image = {sizeof image, 1, 5, {1, 3}, {1, 3}, {1, 1}, {0, 0}, 0};
  const uint8_t* a = base.input.data;
#define CSC_CALL(b, block) \
  (e == CSC ? sparq_csc_spmdm(b, block, a, 5, false, out, 4) : sparq_csc_conv(b, &image, block, a, false, out, 4))
  REFUSED(" b is null", CSC_CALL(NULL, &block));
  REFUSED("block is null", CSC_CALL(b, NULL));
  REFUSED("row_start = -1", CSC_CALL(b, (&(sparq_block){-1, 3, 0, 4})));
  REFUSED("row_size = -1", CSC_CALL(b, (&(sparq_block){0, -1, 0, 4})));
  REFUSED("col_start = 2147483647", CSC_CALL(b, (&(sparq_block){0, 3, LARGEST, LARGEST})));
  BAD_STRUCT_SIZES("b", base.csc, CSC_CALL(&longer.known, &block));
  if (e == CSC) {
    SPOILED("lda = -1", j.input.line_step = -1);
    SPOILED("lda", j.input.line_step = INT64_MAX);
    SPOILED("row_indices is null", j.csc.row_indices = NULL);
    SPOILED("row_index_count", j.csc.row_index_count--);
    BROKEN("row_indices holds 5", uint16_t, row_indices, count - 1, 5);
  } else {
    BAD_SIZES("channels", p->channels);
    BAD_SIZES("input", p->height);
    SPOILED("input", p->height = p->width = p->channels = LARGEST);
    SPOILED("stride", p->stride[1] = 0);
    SPOILED("padding", p->padding[0] = TOO_LARGE);
    SPOILED("tap_count", j.csc.tap_count--);
    SPOILED("tap_rows is null", j.csc.tap_rows = NULL);
    SPOILED("tap_columns is null", j.csc.tap_columns = NULL);
    SPOILED("tap_channels is null", j.csc.tap_channels = NULL);
    BROKEN("tap_channels holds -1", int16_t, tap_channels, 0, -1);
    BROKEN("tap_channels", int16_t, tap_channels, count - 1, 5);
    REFUSED("image is null", sparq_csc_conv(b, NULL, &block, a, false, out, 4));
    REFUSED("row_size = 4", sparq_csc_conv(b, &image, &(sparq_block){1, 3, 0, 4}, a, false, out, 4));
    BAD_STRUCT_SIZES("image", image, sparq_csc_conv(b, &longer.known, &block, a, false, out, 4));
  }
  free_job(&base);
}

static void layer(job base) {
  SPOILED("layer->struct_size = 0", j.layer.struct_size = 0);
  SPOILED("input_type = 99", j.layer.input_type = 99);
  SPOILED("weight_type = -1", j.layer.weight_type = -1);
  SPOILED("output_type = 256", j.layer.output_type = 256);
  SPOILED("rounding = 2", j.layer.rounding = 2);
  SPOILED("activation = 7", j.layer.activation = 7);
  SPOILED("strategy = 3", j.layer.strategy = 3);
  SPOILED("input_quantization = 3", j.layer.input_quantization = 3);
  UNSUPPORTED("input_type F16", j.layer.input_type = SPARQ_F16);
  UNSUPPORTED("output_type F16", j.layer.output_type = SPARQ_F16);
  UNSUPPORTED("weight_type F32", j.layer.weight_type = SPARQ_F32);
  UNSUPPORTED("RELU6", (j.layer.output_type = SPARQ_I32, j.layer.activation = SPARQ_ACTIVATION_RELU6));
  SPOILED("weights is null", j.layer.weights = NULL);
  SPOILED("weight_zero_points is null", j.layer.weight_zero_points = NULL);
  SPOILED("scales is null", j.layer.scales = NULL);
  SPOILED("weight_zero_point_count = 3", j.layer.weight_zero_point_count = 3);
  SPOILED("scale_count = 0", j.layer.scale_count = 0);
  SPOILED("input_zero_point = 256", j.layer.input_zero_point = 256);
  SPOILED("output_zero_point = 128", j.layer.output_zero_point = 128);
  SPOILED("input is null", j.input.data = NULL);
  SPOILED("output is null", j.output.data = NULL);
}

/* In f32, the runs of such a small layer have checks of their own. */
static void linear_run(problem small) {
  job base = valid(small);
  BAD_SIZES("rows", p->width);
  SPOILED("input is null", j.input.data = NULL);
  SPOILED("output is null", j.output.data = NULL);
  SPOILED("input_stride = 4", j.input.line_step = 4);
  SPOILED("input_stride = -5", j.input.line_step = -5);
  SPOILED("output_stride = 3", j.output.line_step = 3);
  SPOILED("output_stride", j.output.line_step = INT64_MAX);
  free_job(&base);
}

static void linear(void) {
  linear_run((problem){LINEAR, TYPES(U8, I8, I8), SIZES(3, 4, 5)});
  linear_run((problem){LINEAR, FLOATS, SIZES(3, 8, 5), .strategy = SPARQ_STRATEGY_DENSE});
  job base = valid((problem){LINEAR, TYPES(U8, I8, I8), SIZES(3, 4, 5)});
  layer(base);
  BAD_SIZES("out_features", p->outputs);
  BAD_SIZES("in_features", p->channels);
  SPOILED("weights", p->outputs = p->channels = LARGEST);
  REFUSED("layer is null", sparq_linear_create(NULL, 4, 5, out));
  REFUSED("out is null", sparq_linear_create(&j.layer, 4, 5, NULL));
  REFUSED("linear is null", sparq_linear_run(NULL, NULL, 3, j.input.data, 5, out, 4));
  prepared operator;
  CHECK_OK(&base, prepare(&base, 1, &operator));
  sparq_operator_info info = {.struct_size = sizeof info}, short_info = {.struct_size = sizeof info - 1};
  REFUSED("linear is null", sparq_linear_info(NULL, 1, &info));
  REFUSED("rows = -1", sparq_linear_info(operator.linear, -1, &info));
  REFUSED("out is null", sparq_linear_info(operator.linear, 1, NULL));
  REFUSED("out->struct_size", sparq_linear_info(operator.linear, 1, &short_info));
  CHECK(info.bytes == 0 && short_info.bytes == 0);
  release(&operator);
  free_job(&base);
}

static void conv(entry e) {
  job base = valid((problem){e, TYPES(U8, I8, I8), SIZES(3, 4, 6), .height = 3, .kernel = {2, 2}});
  layer(base);
  BAD_SIZES("batch", p->batch);
  BAD_SIZES("height", p->height);
  BAD_SIZES("width", p->width);
  BAD_SIZES("in_channels", j.shape.in_channels);
  BAD_SIZES("out_channels", j.shape.out_channels);
  BAD_SIZES("groups", j.shape.groups);
  BAD_SIZES("kernel[0]", j.shape.kernel[0]);
  BAD_SIZES("stride[1]", j.shape.stride[1]);
  BAD_SIZES("dilation[0]", j.shape.dilation[0]);
  SPOILED("stride[0] = 0", j.shape.stride[0] = 0);
  SPOILED("padding[3] = 2147483648", j.shape.padding[3] = TOO_LARGE);
  SPOILED("layout = 3", j.shape.layout = 3);
  SPOILED("groups = 0", j.shape.groups = 0);
  SPOILED("groups = 3", j.shape.groups = 3);
  SPOILED("groups = 1", j.shape.layout = SPARQ_NHWC_DEPTHWISE);
  SPOILED("kernel", j.shape.kernel[0] = j.shape.kernel[1] = LARGEST);
  SPOILED("height = 1", p->height = 1);
  SPOILED("width = 3", j.shape.dilation[1] = LARGEST);
  SPOILED("the output's width", j.shape.padding[1] = j.shape.padding[3] = LARGEST);
  SPOILED("input, of sizes", p->batch = p->height = p->width = LARGEST);
  SPOILED("output, of sizes", (j.shape.padding[0] = j.shape.padding[1] = LARGEST - 9));
  free_job(&base);
}

static void conv_structs(void) {
  job base = valid((problem){CONV, FLOATS, SIZES(1, 1, 1)});
  const void* x = base.input.data;
  BAD_STRUCT_SIZES("layer", base.layer, sparq_conv_once(&longer.known, &base.shape, NULL, 1, 1, 1, x, out));
  BAD_STRUCT_SIZES("shape", base.shape, sparq_conv_once(&base.layer, &longer.known, NULL, 1, 1, 1, x, out));
  REFUSED("layer is null", sparq_conv_once(NULL, &j.shape, NULL, 1, 1, 1, x, out));
  REFUSED("shape is null", sparq_conv_create(&j.layer, NULL, out));
  REFUSED("out is null", sparq_conv_create(&j.layer, &j.shape, NULL));
  REFUSED("conv is null", sparq_conv_run(NULL, NULL, 1, 1, 1, x, out));
  REFUSED("conv is null", sparq_conv_info(NULL, out));
  REFUSED("shape is null", sparq_conv_output_size(NULL, 1, 1, output, output + 1));
  REFUSED("width = 0", sparq_conv_output_size(&j.shape, 1, 0, output, output + 1));
  REFUSED("out_height is null", sparq_conv_output_size(&j.shape, 1, 1, NULL, output));
  REFUSED("out_width is null", sparq_conv_output_size(&j.shape, 1, 1, output, NULL));
  free_job(&base);
}

int main(void) {
  contexts();
  for (sparq_dtype type = SPARQ_F32; type <= SPARQ_BF16; type++) {
    for (int form = 0; form < 8; form++) gemm(type, 1 + form / 4, form & 1, form & 2);
  }
  const sparq_dtype stages[] = {SPARQ_U8, SPARQ_F32, SPARQ_I32};
  for (entry e = META; e <= EIGHT_BIT; e++) {
    for (int i = 0; i < (e == EIGHT_BIT ? 4 : 6); i++) gemmlowp(e, stages[i / 2], 1 + i % 2);
  }
  csc(CSC);
  csc(CSC_CONV);
  linear();
  conv(CONV);
  conv(CONV_ONCE);
  conv_structs();
  return 0;
}
