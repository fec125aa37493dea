/* A program as it was compiled against sparq 0.1.0 (commit 49e8628), which every later library must run.
 *
 * It includes no file of the project, so its declarations and struct sizes stay those of that release. Never update
 * them. Enums are written as the ints that they are in the ABI. */
#define _GNU_SOURCE /* -std=c99 hides mmap's flags. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 1 };
enum { F32 = 0, U8 = 2, I8 = 3, I32 = 4, Q8_0 = 7 };
enum { ROW_MAJOR = 0, COL_MAJOR = 1 };
enum { NHWC = 1 };
enum { RELU = 1 };
enum { STRATEGY_DENSE = 1, STRATEGY_SPARSE = 2 };
enum { INPUT_PER_ROW = 1 };
enum { FORMAT_BLOCKS = 4 };

typedef struct sparq_context sparq_context;
typedef struct sparq_conv sparq_conv;
typedef struct sparq_linear sparq_linear;

typedef struct {
  size_t struct_size;
  int input_type, weight_type, output_type;
  const void *weights, *bias;
  int32_t input_zero_point, output_zero_point;
  const int32_t* weight_zero_points;
  size_t weight_zero_point_count;
  const float* scales;
  size_t scale_count;
  float output_scale;
  int rounding, activation, strategy, input_quantization;
} sparq_layer;

typedef struct {
  size_t struct_size;
  const float* input_scales;
  size_t input_scale_count;
  const int32_t* input_zero_points;
  size_t input_zero_point_count;
  const float* residual;
  int64_t residual_stride, input_strides[3], output_strides[3];
} sparq_run_options;

typedef struct {
  size_t struct_size;
  int strategy;
  double density;
  size_t bytes;
  int format;
  uint32_t multiply_bits;
} sparq_operator_info;

typedef struct {
  size_t struct_size;
  int layout;
  int64_t in_channels, out_channels, groups, kernel[2], stride[2], dilation[2], padding[4];
} sparq_conv_shape;

typedef struct {
  size_t struct_size, index_bytes;
  const void *row_starts, *column_indices;
  size_t entry_count;
} sparq_csr;

typedef struct {
  size_t struct_size;
  int32_t bits, block_size;
  int scale_type;
  const void* scales;
  size_t scale_count;
  const uint8_t* zero_points;
  size_t zero_point_bytes;
} sparq_nbits;

typedef struct {
  size_t struct_size;
  int64_t rows, columns;
  const int32_t* column_starts;
  const int8_t* values;
  size_t value_count;
  const uint16_t* row_indices;
  size_t row_index_count;
  const int16_t *tap_rows, *tap_columns, *tap_channels;
  size_t tap_count;
} sparq_csc;

typedef struct {
  size_t struct_size;
  int64_t batch, channels, input[2], output[2], stride[2], padding[2];
  int32_t zero_point;
} sparq_csc_image;

typedef struct {
  int64_t row_start, row_size, col_start, col_size;
} sparq_block;

typedef struct {
  int m, n, k, bm, bn, bk, mb, nb, kb, datatype;
  char *base_ptr_scratch_A, *base_ptr_scratch_B_scratch_C;
  int memory_for_scratch_per_thread;
} libxsmm_spmdm_handle;

typedef struct libxsmm_CSR_sparseslice libxsmm_CSR_sparseslice;

const char* sparq_last_error(void);
int sparq_context_create(int32_t, sparq_context**);
void sparq_context_destroy(sparq_context*);
int sparq_gemm_f32(sparq_context*, int64_t, int64_t, int64_t, int64_t, float, const float*, int, int64_t, int64_t,
                   const float*, int, int64_t, int64_t, float, float*, int, int64_t, int64_t);
int sparq_linear_create(const sparq_layer*, int64_t, int64_t, sparq_linear**);
int sparq_linear_create_csr(const sparq_layer*, const sparq_csr*, int64_t, int64_t, sparq_linear**);
int sparq_linear_create_nbits(const sparq_layer*, const sparq_nbits*, int64_t, int64_t, sparq_linear**);
int sparq_linear_run(const sparq_linear*, sparq_context*, int64_t, const void*, int64_t, void*, int64_t);
int sparq_linear_run_with(const sparq_linear*, sparq_context*, int64_t, const void*, int64_t, void*, int64_t,
                          const sparq_run_options*);
int sparq_linear_info(const sparq_linear*, int64_t, sparq_operator_info*);
void sparq_linear_destroy(sparq_linear*);
int sparq_conv_create(const sparq_layer*, const sparq_conv_shape*, sparq_conv**);
int sparq_conv_run_with(const sparq_conv*, sparq_context*, int64_t, int64_t, int64_t, const void*, void*,
                        const sparq_run_options*);
void sparq_conv_destroy(sparq_conv*);
int sparq_csc_spmdm(const sparq_csc*, const sparq_block*, const uint8_t*, int64_t, bool, int32_t*, int64_t);
int sparq_csc_conv(const sparq_csc*, const sparq_csc_image*, const sparq_block*, const uint8_t*, bool, int32_t*,
                   int64_t);
void libxsmm_spmdm_init(int, int, int, int, libxsmm_spmdm_handle*, libxsmm_CSR_sparseslice**);
void libxsmm_spmdm_destroy(libxsmm_spmdm_handle*);
int libxsmm_spmdm_get_num_createSparseSlice_blocks(const libxsmm_spmdm_handle*);
int libxsmm_spmdm_get_num_compute_blocks(const libxsmm_spmdm_handle*);
void libxsmm_spmdm_createSparseSlice_fp32_thread(const libxsmm_spmdm_handle*, char, const float*,
                                                 libxsmm_CSR_sparseslice*, int, int, int);
void libxsmm_spmdm_compute_fp32_thread(const libxsmm_spmdm_handle*, char, char, const float*, libxsmm_CSR_sparseslice*,
                                       const float*, char, const float*, float*, int, int, int);

static void check(bool holds, int line, const char* condition) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nThe last error is \"%s\".\n", __FILE__, line, condition, sparq_last_error());
  exit(1);
}
#define CHECK(condition) check(condition, __LINE__, #condition)

/* A copy that ends at an inaccessible page, so that a library which assumes a longer struct faults. */
static void* guarded(const void* original, size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - bytes, original, bytes);
}
#define GUARDED(value) guarded(&(value), (value).struct_size)

/* Most checks multiply these. The input's first row gives 10 and 80, and its second 765 and 2. */
static const int8_t weights[2][4] = {{3, 0, 0, -1}, {0, 0, 2, 0}};
static const uint8_t input[2][4] = {{20, 30, 40, 50}, {255, 7, 1, 0}};
static const float float_weights[2][4] = {{3, 0, 0, -1}, {0, 0, 2, 0}};
static const float float_input[2][4] = {{20, 30, 40, 50}, {255, 7, 1, 0}};
static const int32_t products[4] = {10, 80, 765, 2};
static const float float_products[4] = {10, 80, 765, 2};

static bool equal_floats(const float* got, const float* expected, int count) {
  for (int i = 0; i < count; i++)
    if (got[i] != expected[i]) return false;
  return true;
}

static void check_gemm(sparq_context* context) {
  float c[4] = {1, 2, 3, 4};
  CHECK(sparq_gemm_f32(context, 1, 2, 2, 4, 2, *float_input, ROW_MAJOR, 4, 0, *float_weights, COL_MAJOR, 4, 0, -1, c,
                       ROW_MAJOR, 2, 0) == OK);
  CHECK(equal_floats(c, (float[]){19, 158, 1527, 0}, 4));
}

static void check_integer_layer(sparq_context* context, int strategy, size_t layer_size, size_t info_size) {
  const sparq_layer layer = {.struct_size = layer_size,
                             .input_type = U8,
                             .weight_type = I8,
                             .output_type = I8,
                             .weights = weights,
                             .bias = (int32_t[]){110, -100},
                             .input_zero_point = 10,
                             .output_zero_point = -3,
                             .scales = (float[]){0.5f, 1},
                             .scale_count = 2,
                             .output_scale = 2,
                             .activation = RELU,
                             .strategy = strategy};
  sparq_linear* linear;
  int8_t output[4];
  CHECK(sparq_linear_create(GUARDED(layer), 2, 4, &linear) == OK);
  CHECK(sparq_linear_run(linear, context, 2, input, 4, output, 2) == OK);
  CHECK(memcmp(output, (int8_t[]){22, -3, 127, -3}, sizeof output) == 0);

  const sparq_operator_info empty = {.struct_size = info_size};
  sparq_operator_info* info = GUARDED(empty);
  CHECK(sparq_linear_info(linear, 2, info) == OK);
  CHECK(info->struct_size == info_size && info->strategy == strategy && info->density == 0.375 && info->bytes > 0);

  CHECK(sparq_linear_run(linear, context, -1, input, 4, output, 2) == INVALID_ARGUMENT);
  CHECK(strstr(sparq_last_error(), "rows") != NULL);
  sparq_linear_destroy(linear);
}

static void check_csr_with_scales_for_each_run(void) {
  const sparq_layer layer = {.struct_size = sizeof layer,
                             .input_type = U8,
                             .weight_type = I8,
                             .output_type = F32,
                             .weights = (int8_t[]){3, -1, 2},
                             .scales = (float[]){0.5f},
                             .scale_count = 1,
                             .input_quantization = INPUT_PER_ROW};
  const sparq_csr csr = {sizeof csr, 4, (int32_t[]){0, 2, 3}, (int32_t[]){0, 3, 2}, 3};
  const sparq_run_options options = {.struct_size = sizeof options,
                                     .input_scales = (float[]){2, 4},
                                     .input_scale_count = 2,
                                     .residual = (float[]){1, 2, 3, 4},
                                     .residual_stride = 2};
  sparq_linear* linear;
  float output[4];
  CHECK(sparq_linear_create_csr(GUARDED(layer), GUARDED(csr), 2, 4, &linear) == OK);
  CHECK(sparq_linear_run_with(linear, NULL, 2, input, 4, output, 2, GUARDED(options)) == OK);
  CHECK(equal_floats(output, (float[]){11, 82, 1533, 8}, 4));
  sparq_linear_destroy(linear);
}

/* Both layers' weights start with 0.5 and 1. The input's largest value is 127, so rounding it to i8 loses nothing. */
static void check_blocks(void) {
  const uint8_t gguf_block[34] = {0x00, 0x38, 1, 2}, nibbles[16] = {0xA9};
  const sparq_layer gguf = {.struct_size = sizeof gguf, .weight_type = Q8_0, .weights = gguf_block};
  const sparq_layer packed = {.struct_size = sizeof packed, .weight_type = U8, .weights = nibbles};
  const sparq_nbits nbits = {sizeof nbits, 4, 32, F32, (float[]){0.5f}, 1, NULL, 0};
  sparq_linear* layers[2];
  CHECK(sparq_linear_create(GUARDED(gguf), 1, 32, &layers[0]) == OK);
  CHECK(sparq_linear_create_nbits(GUARDED(packed), GUARDED(nbits), 1, 32, &layers[1]) == OK);
  for (int i = 0; i < 2; i++) {
    float output;
    CHECK(sparq_linear_run(layers[i], NULL, 1, (float[32]){127, 10}, 32, &output, 1) == OK);
    CHECK(output == 73.5f);
    const sparq_operator_info empty = {.struct_size = sizeof empty};
    sparq_operator_info* info = GUARDED(empty);
    CHECK(sparq_linear_info(layers[i], 1, info) == OK && info->format == FORMAT_BLOCKS);
    sparq_linear_destroy(layers[i]);
  }
}

/* A 1 x 1 convolution of two pixels, after one pixel of padding, into an output with a gap after each pixel. */
static void check_convolution(sparq_context* context) {
  const sparq_layer layer = {
      .struct_size = sizeof layer, .input_type = U8, .weight_type = I8, .output_type = I32, .weights = weights};
  const sparq_conv_shape shape = {sizeof shape, NHWC, 4, 2, 1, {1, 1}, {1, 1}, {1, 1}, {0, 1, 0, 0}};
  const sparq_run_options options = {.struct_size = sizeof options, .output_strides = {0, 0, 3}};
  sparq_conv* conv;
  int32_t output[8] = {9, 9, 9, 9, 9, 9, 9, 9};
  CHECK(sparq_conv_create(GUARDED(layer), GUARDED(shape), &conv) == OK);
  CHECK(sparq_conv_run_with(conv, context, 1, 1, 2, input, output, GUARDED(options)) == OK);
  CHECK(memcmp(output, (int32_t[]){0, 0, 9, 10, 80, 9, 765, 2}, sizeof output) == 0);
  sparq_conv_destroy(conv);
}

static void check_csc(void) {
  const int32_t starts[] = {0, 2, 3};
  const int8_t values[] = {3, -1, 2};
  const uint16_t rows[] = {0, 3, 2};
  const int16_t offsets[3] = {0}, channels[] = {0, 3, 2};
  const sparq_csc b = {sizeof b, 4, 2, starts, values, 3, rows, 3, offsets, offsets, channels, 3};
  const sparq_csc_image image = {sizeof image, 1, 4, {1, 2}, {1, 2}, {1, 1}, {0, 0}, 0};
  const sparq_block block = {0, 2, 0, 2};
  int32_t product[4], convolved[4];
  CHECK(sparq_csc_spmdm(GUARDED(b), &block, *input, 4, false, product, 2) == OK);
  CHECK(sparq_csc_conv(GUARDED(b), GUARDED(image), &block, *input, false, convolved, 2) == OK);
  CHECK(memcmp(product, products, sizeof products) == 0 && memcmp(convolved, products, sizeof products) == 0);
}

/* The weights are libxsmm's A, so B and C are both transposed. */
static void check_libxsmm(void) {
  libxsmm_spmdm_handle* handle = guarded(&(libxsmm_spmdm_handle){0}, sizeof *handle);
  libxsmm_CSR_sparseslice* slices;
  const float alpha = 1, beta = 0;
  float c[4] = {0};
  libxsmm_spmdm_init(2, 2, 4, 1, handle, &slices);
  CHECK(slices != NULL && handle->m == 2 && handle->k == 4);
  for (int i = 0; i < libxsmm_spmdm_get_num_createSparseSlice_blocks(handle); i++)
    libxsmm_spmdm_createSparseSlice_fp32_thread(handle, 'N', *float_weights, slices, i, 0, 1);
  for (int i = 0; i < libxsmm_spmdm_get_num_compute_blocks(handle); i++)
    libxsmm_spmdm_compute_fp32_thread(handle, 'N', 'T', &alpha, slices, *float_input, 'T', &beta, c, i, 0, 1);
  CHECK(equal_floats(c, float_products, 4));
  libxsmm_spmdm_destroy(handle);
}

int main(void) {
  sparq_context* context;
  CHECK(sparq_context_create(2, &context) == OK);
  check_gemm(context);
  check_integer_layer(context, STRATEGY_DENSE, sizeof(sparq_layer), sizeof(sparq_operator_info));
  /* That release also accepts these two structs as they were before their last fields were added. */
  check_integer_layer(context, STRATEGY_SPARSE, offsetof(sparq_layer, input_quantization),
                      offsetof(sparq_operator_info, format));
  check_csr_with_scales_for_each_run();
  check_blocks();
  check_convolution(context);
  check_csc();
  check_libxsmm();
  sparq_context_destroy(context);
  return 0;
}
