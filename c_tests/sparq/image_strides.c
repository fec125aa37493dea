/* Strided tensors give the results of copies without gaps. The gaps are never written, and never read either, since
 * another thread may be writing them. */
#include "support.h"

#include "conv_case.h"
#include "refusal.h"

/* Gaps are a few elements that hold UNWRITTEN, or inaccessible pages that touch one end of each segment. */
typedef enum { SMALL_GAPS, PAGES_AFTER, PAGES_BEFORE, GAP_KINDS } gap_kind;

/* The sizes of the axes and the strides of the outer three, in the order of the layout. */
typedef struct {
  int64_t sizes[4], strides[3], count, extent;
  size_t element;
  gap_kind kind;
  int64_t segment; /* So many elements adjoin. */
} tensor;

/* With pages, the gaps are on `page_axis` and the axes inside it have none. */
static tensor with_gaps(const int64_t sizes[4], sparq_dtype type, gap_kind kind, int page_axis, uint64_t* state) {
  tensor t = {.element = element_bytes(type), .kind = kind};
  memcpy(t.sizes, sizes, sizeof t.sizes);
  t.count = t.extent = t.segment = sizes[3];
  for (int axis = 2; axis >= 0; axis--) {
    t.strides[axis] = sizes[axis + 1] * (axis == 2 ? 1 : t.strides[axis + 1]);
    if (kind == SMALL_GAPS) {
      t.strides[axis] += uniform(state, 0, 1) * uniform(state, 1, 40);
    } else if (axis == page_axis) {
      t.segment = t.count;
      t.strides[axis] = (whole_pages(t.segment * t.element) + page_bytes()) / t.element;
    }
    t.count *= sizes[axis];
    t.extent += (sizes[axis] - 1) * t.strides[axis];
  }
  return t;
}

static tensor images(sparq_layout layout, int64_t batch, int64_t channels, int64_t height, int64_t width,
                     sparq_dtype type, gap_kind kind, uint64_t* state) {
  const int64_t first[4] = {batch, channels, height, width}, last[4] = {batch, height, width, channels};
  return with_gaps(layout == SPARQ_NCHW ? first : last, type, kind, uniform(state, 0, 2), state);
}

/* The byte offset of the element with this number. */
static size_t offset_of(const tensor* t, int64_t number) {
  const int64_t line = number / t->sizes[3];
  return t->element * (line / t->sizes[2] / t->sizes[1] * t->strides[0] +
                       line / t->sizes[2] % t->sizes[1] * t->strides[1] + line % t->sizes[2] * t->strides[2]);
}

static size_t mapped_bytes(const tensor* t) { return whole_pages(t->extent * t->element) + 3 * page_bytes(); }

/* A copy with the gaps. Without `plain`, its elements are UNWRITTEN. */
static char* spread(const tensor* t, const void* plain) {
  const size_t bytes = t->segment * t->element, open = t->kind == SMALL_GAPS ? t->extent * t->element : bytes;
  const size_t lead = t->kind == PAGES_BEFORE ? 0 : whole_pages(open) - open;
  char* copy = map_pages(mapped_bytes(t)) + page_bytes() + lead;
  for (int64_t first = 0; first < t->count; first += t->segment) {
    char* segment = copy + offset_of(t, first);
    if (first == 0 || t->kind != SMALL_GAPS) {
      open_pages(segment - lead, whole_pages(open));
      memset(segment, UNWRITTEN, open);
    }
    if (plain) memcpy(segment, (const char*)plain + first * t->element, bytes);
  }
  return copy;
}

static void release(const tensor* t, const void* copy) {
  if (copy) unmap_pages((char*)copy - (uintptr_t)copy % page_bytes() - page_bytes(), mapped_bytes(t));
}

/* Formats may differ in the sign of a float zero. */
static void check_output(const tensor* t, sparq_dtype type, const char* actual, const char* plain) {
  for (int64_t first = 0; first < t->count; first += t->segment) {
    const char *segment = actual + offset_of(t, first), *expected = plain + first * t->element;
    const char* end = segment + t->segment * t->element;
    if (type == SPARQ_F32) {
      for (int64_t i = 0; i < t->segment; i++) CHECK(((const float*)segment)[i] == ((const float*)expected)[i]);
    } else {
      CHECK(!memcmp(segment, expected, end - segment));
    }
    if (t->kind == SMALL_GAPS && first + t->segment < t->count)
      CHECK(is_unwritten(end, actual + offset_of(t, first + t->segment) - end));
  }
}

/* Weights are small whole numbers, so that floats are exact on every path. Some biases make the layer wide. */
static sparq_layer draw_layer(uint64_t* state, int64_t outputs, int64_t depth) {
  static const sparq_dtype types[][2] = {{SPARQ_F32, SPARQ_F32}, {SPARQ_F32, SPARQ_F32}, {SPARQ_I8, SPARQ_I32},
                                         {SPARQ_U8, SPARQ_F32},  {SPARQ_I8, SPARQ_I8},   {SPARQ_I16, SPARQ_I16}};
  static const float scale = 0.03125f;
  const sparq_dtype* type = types[uniform(state, 0, 5)];
  sparq_layer layer = {.struct_size = sizeof layer, .input_type = type[0], .output_type = type[1]};
  layer.strategy = uniform(state, 0, SPARQ_STRATEGY_SPARSE);
  layer.weight_type = type[0] == SPARQ_F32 ? SPARQ_F32 : SPARQ_I8;
  layer.scales = &scale, layer.scale_count = 1, layer.output_scale = 1;
  char* weights = draw_elements(state, layer.weight_type, outputs * depth, -2, 2);
  const int64_t kept_percent = uniform(state, 0, 1) ? 100 : uniform(state, 2, 40);
  const size_t size = element_bytes(layer.weight_type);
  for (int64_t i = 0; i < outputs * depth; i++) {
    if (uniform(state, 0, 99) >= kept_percent) memset(weights + i * size, 0, size);
  }
  layer.weights = weights;
  if (type[0] == SPARQ_U8 && uniform(state, 0, 1)) {
    int32_t* bias = draw_elements(state, SPARQ_I32, outputs, -9, 9);
    bias[0] = INT32_MAX;
    layer.bias = bias;
  }
  return layer;
}

/* A linear layer's rows are the third axis. */
typedef struct {
  sparq_conv* conv;
  sparq_linear* linear;
  int64_t batch, height, width;
} operator_run;

static void compare_with_copies(operator_run run, const sparq_layer* layer, tensor in, tensor out, uint64_t* state) {
  void* input = draw_elements(state, layer->input_type, in.count, layer->input_type == SPARQ_U8 ? 0 : -100, 100);
  void *output = guarded_alloc(out.count * out.element, GUARD_AFTER), *residual = NULL;
  if (layer->output_type == SPARQ_F32 && uniform(state, 0, 1))
    residual = draw_elements(state, SPARQ_F32, out.count, -9, 9);
  char *slice = spread(&in, input), *joined = spread(&out, NULL);
  sparq_run_options plain = {.struct_size = sizeof plain, .residual = residual, .residual_stride = out.sizes[3]};
  sparq_run_options strided = {.struct_size = sizeof strided, .residual_stride = out.strides[2]};
  if (residual) strided.residual = (const float*)spread(&out, residual);
  if (run.conv) {
    memcpy(strided.input_strides, in.strides, sizeof in.strides);
    memcpy(strided.output_strides, out.strides, sizeof out.strides);
    CHECK(sparq_conv_run_with(run.conv, NULL, run.batch, run.height, run.width, input, output, &plain) == SPARQ_OK);
    CHECK(sparq_conv_run_with(run.conv, NULL, run.batch, run.height, run.width, slice, joined, &strided) == SPARQ_OK);
  } else {
    const int64_t rows = in.sizes[2];
    CHECK(!sparq_linear_run_with(run.linear, NULL, rows, input, in.sizes[3], output, out.sizes[3], &plain));
    CHECK(!sparq_linear_run_with(run.linear, NULL, rows, slice, in.strides[2], joined, out.strides[2], &strided));
  }
  check_output(&out, layer->output_type, joined, output);
  release(&in, slice), release(&out, joined), release(&out, strided.residual);
}

static void convolution_leaves_gaps_alone(uint64_t* state, gap_kind kind) {
  const bool is_depthwise = uniform(state, 0, 2) == 0;
  const int64_t groups = uniform(state, 1, is_depthwise ? 40 : 3), inputs = is_depthwise ? 1 : uniform(state, 1, 40);
  const int64_t kernel = 2 * uniform(state, 0, 1) + 1, pad = kernel / 2;
  const int64_t stride = uniform(state, 0, 1) ? 1 : uniform(state, 2, 5);
  const sparq_conv_shape shape = {sizeof shape,
                                  uniform(state, SPARQ_NCHW, SPARQ_NHWC),
                                  groups * inputs,
                                  groups * uniform(state, 1, is_depthwise ? 2 : 30),
                                  groups,
                                  {kernel, kernel},
                                  {stride, stride},
                                  {1, 1},
                                  {pad, pad, pad, pad}};
  const sparq_layer layer = draw_layer(state, shape.out_channels, inputs * kernel * kernel);
  operator_run run = {.batch = uniform(state, 1, 3)};
  run.height = uniform(state, 1, 8), run.width = uniform(state, 1, 20);
  CHECK(sparq_conv_create(&layer, &shape, &run.conv) == SPARQ_OK);
  const tensor in =
      images(shape.layout, run.batch, shape.in_channels, run.height, run.width, layer.input_type, kind, state);
  const tensor out = images(shape.layout, run.batch, shape.out_channels, (run.height - 1) / stride + 1,
                            (run.width - 1) / stride + 1, layer.output_type, kind, state);
  compare_with_copies(run, &layer, in, out, state);
  sparq_conv_destroy(run.conv);
}

static void linear_layer_leaves_gaps_alone(uint64_t* state, gap_kind kind) {
  const int64_t rows = uniform(state, 1, uniform(state, 0, 1) ? 9 : 70);
  const int64_t in_sizes[4] = {1, 1, rows, uniform(state, 1, 200)}, out_sizes[4] = {1, 1, rows, uniform(state, 1, 90)};
  const sparq_layer layer = draw_layer(state, out_sizes[3], in_sizes[3]);
  operator_run run = {.conv = NULL};
  CHECK(sparq_linear_create(&layer, out_sizes[3], in_sizes[3], &run.linear) == SPARQ_OK);
  const tensor in = with_gaps(in_sizes, layer.input_type, kind, 2, state);
  compare_with_copies(run, &layer, in, with_gaps(out_sizes, layer.output_type, kind, 2, state), state);
  sparq_linear_destroy(run.linear);
}

static void bad_strides_are_refused(void) {
  static const int8_t weights[2] = {1, 1};
  static const int8_t input[64];
  int32_t output[64];
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NHWC, 2, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0}};
  sparq_layer layer = {.struct_size = sizeof layer, .input_type = SPARQ_I8, .weight_type = SPARQ_I8};
  layer.output_type = SPARQ_I32, layer.weights = weights;
  sparq_conv* conv;
  sparq_linear* linear;
  CHECK(sparq_conv_create(&layer, &shape, &conv) == SPARQ_OK && sparq_linear_create(&layer, 1, 2, &linear) == SPARQ_OK);
#define REFUSED(words, ...)                                                                                 \
  do {                                                                                                      \
    const sparq_run_options options = {.struct_size = sizeof options, __VA_ARGS__};                         \
    CHECK_REFUSED(words, output, CHECK(sparq_conv_run_with(conv, NULL, 2, 2, 3, input, output, &options))); \
  } while (0)
  REFUSED("input_strides[2] = 1", .input_strides = {0, 0, 1});
  REFUSED("input_strides[1] = 7", .input_strides = {0, 7, 3});
  REFUSED("output_strides[0] = -6", .output_strides = {-6});
  REFUSED("output_strides", .output_strides = {INT64_MAX});
  const sparq_run_options strided = {.struct_size = sizeof strided, .input_strides = {4}};
  CHECK_REFUSED("input_strides", output, CHECK(sparq_linear_run_with(linear, NULL, 1, input, 2, output, 1, &strided)));
  sparq_linear_destroy(linear);
  sparq_conv_destroy(conv);
}

/* The argument is the number of random cases. */
int main(int count, char** words) {
  const int cases = count > 1 ? atoi(words[1]) : too_large(1e8) ? 20 : 240;
  uint64_t state = 16;
  for (int i = 0; i < cases; i++) {
    convolution_leaves_gaps_alone(&state, i % GAP_KINDS);
    linear_layer_leaves_gaps_alone(&state, i % GAP_KINDS);
  }
  bad_strides_are_refused();
}
