#ifndef SPARQ_H
#define SPARQ_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The result of a call. After any status other than `SPARQ_OK`, `sparq_last_error` returns the reason.
 */
typedef enum sparq_status {
  SPARQ_OK = 0,
  /**
   * An argument is null, out of range, or inconsistent with another. The output is unchanged.
   */
  SPARQ_INVALID_ARGUMENT,
  /**
   * The arguments are valid, but sparq does not support that combination. The output is unchanged.
   */
  SPARQ_UNSUPPORTED,
  /**
   * An allocation failed. Part of the output may have been written.
   */
  SPARQ_OUT_OF_MEMORY,
  /**
   * sparq has a bug.
   */
  SPARQ_INTERNAL_ERROR,
} sparq_status;

/**
 * Element types. A bf16 is the upper 16 bits of a float.
 */
typedef enum sparq_dtype {
  SPARQ_F32 = 0,
  SPARQ_BF16,
  SPARQ_U8,
  SPARQ_I8,
  SPARQ_I32,
  /**
   * IEEE half precision, for weights.
   */
  SPARQ_F16,
  /**
   * Weights of a linear layer in GGUF's blocks, as they lie in the file.
   */
  SPARQ_Q4_0,
  SPARQ_Q8_0,
  SPARQ_Q4_K,
  /**
   * For a layer's input and output together, and then for its weights too.
   */
  SPARQ_I16,
  /**
   * More of GGUF's blocks.
   */
  SPARQ_Q4_1,
  SPARQ_Q5_0,
  SPARQ_Q5_1,
  SPARQ_Q2_K,
  SPARQ_Q3_K,
  SPARQ_Q5_K,
  SPARQ_Q6_K,
  SPARQ_IQ4_NL,
  SPARQ_IQ4_XS,
  SPARQ_MXFP4,
} sparq_dtype;

/**
 * Where the queries lie among the keys. A query at position p sees no key after p.
 */
typedef enum sparq_causal {
  /**
   * A query may see every key.
   */
  SPARQ_CAUSAL_NONE = 0,
  /**
   * Query i is at position i + `causal_offset`.
   */
  SPARQ_CAUSAL_FROM_START,
  /**
   * Query i is at position (its item's key length - `query_count`) + i + `causal_offset`, as when the queries' own keys
   * have just been appended to a cache.
   */
  SPARQ_CAUSAL_FROM_END,
} sparq_causal;

/**
 * The memory layout of a convolution's tensors. They are contiguous by default. Below, m is in_channels / groups.
 */
typedef enum sparq_layout {
  /**
   * Input `[n][c][h][w]`, weights `[oc][m][kh][kw]`, output `[n][oc][oh][ow]`.
   */
  SPARQ_NCHW = 0,
  /**
   * Input `[n][h][w][c]`, weights `[oc][kh][kw][m]`, output `[n][oh][ow][oc]`.
   */
  SPARQ_NHWC,
  /**
   * Like `SPARQ_NHWC` with a group for each input channel, and weights `[kh][kw][oc]`.
   */
  SPARQ_NHWC_DEPTHWISE,
} sparq_layout;

/**
 * How an 8-bit or i16 output is rounded, where t = (scale * (float)sum) * (1.0f / output_scale).
 */
typedef enum sparq_rounding {
  /**
   * nearbyintf(t) + output_zero_point: ties go to even.
   */
  SPARQ_ROUND_EVEN = 0,
  /**
   * roundf(t + output_zero_point): ties go away from zero.
   */
  SPARQ_ROUND_AWAY,
} sparq_rounding;

/**
 * Applied to the real value of each output, before any rounding to an integer.
 */
typedef enum sparq_activation {
  SPARQ_ACTIVATION_NONE = 0,
  /**
   * At least 0.
   */
  SPARQ_ACTIVATION_RELU,
  /**
   * From 0 to 6. Like those below, it is not for i32 outputs, which have no scale.
   */
  SPARQ_ACTIVATION_RELU6,
  /**
   * x (1 + erf(x / sqrt(2))) / 2.
   */
  SPARQ_ACTIVATION_GELU,
  /**
   * x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2.
   */
  SPARQ_ACTIVATION_GELU_TANH,
  /**
   * x / (1 + exp(-x)).
   */
  SPARQ_ACTIVATION_SILU,
  /**
   * x clamp(x + 3, 0, 6) / 6.
   */
  SPARQ_ACTIVATION_HARD_SWISH,
} sparq_activation;

/**
 * Which engine runs a layer. All give the same integer results.
 */
typedef enum sparq_strategy {
  /**
   * The fastest format, judged from the weights' zeros, the shape and the CPU.
   */
  SPARQ_STRATEGY_AUTO = 0,
  SPARQ_STRATEGY_DENSE,
  /**
   * The fastest format that skips zeros.
   */
  SPARQ_STRATEGY_SPARSE,
} sparq_strategy;

/**
 * How a linear layer with 8-bit weights gets its input's scale and zero point.
 */
typedef enum sparq_input_quantization {
  /**
   * The scale and the zero point are fixed when the layer is created.
   */
  SPARQ_INPUT_FIXED = 0,
  /**
   * sparq quantizes each row of a float input with its own scale and zero point. For an integer input, you pass them
   * with each run.
   */
  SPARQ_INPUT_PER_ROW,
  /**
   * sparq quantizes a float input with one scale and zero point for all rows. For an integer input, you pass them
   * with each run.
   */
  SPARQ_INPUT_PER_TENSOR,
} sparq_input_quantization;

/**
 * A form in which an operator keeps its weights. Later releases may add more.
 */
typedef enum sparq_format {
  /**
   * Every weight, zero or not.
   */
  SPARQ_FORMAT_DENSE = 0,
  /**
   * Each channel's non-zeros with their indices, for many zeros.
   */
  SPARQ_FORMAT_COMPRESSED,
  /**
   * A few non-zeros of each of several channels from one window of the input, for any number of rows.
   */
  SPARQ_FORMAT_WINDOWS,
  /**
   * Float channels with equally many non-zeros, three at a time, for many rows.
   */
  SPARQ_FORMAT_BUNDLES,
  /**
   * Weights that were given in quantized blocks.
   */
  SPARQ_FORMAT_BLOCKS,
} sparq_format;

/**
 * The storage order of a matrix with the leading dimension ld. Element (i, j) is at i * ld + j if it is row-major, and
 * at j * ld + i if it is column-major.
 */
typedef enum sparq_major {
  SPARQ_ROW_MAJOR = 0,
  SPARQ_COL_MAJOR,
} sparq_major;

/**
 * A context says which threads a call may use, including the calling thread. Each call uses only as many as its size
 * justifies.
 *
 * Pass a null context to run on the calling thread alone. Any number of threads may use one context at once.
 */
typedef struct sparq_context sparq_context;

/**
 * A prepared convolution, which runs on images of any size. It is immutable, so any number of threads may run it at
 * once.
 */
typedef struct sparq_conv sparq_conv;

/**
 * A prepared linear layer. It never changes, so any number of threads may run it at once.
 */
typedef struct sparq_linear sparq_linear;

/**
 * The operands of `sparq_attention`. Start from all zeros.
 *
 * Strides count elements along the item, the head, the token and the channel, and none is negative. An input's stride of 0
 * broadcasts. A last stride of 1 is the fast one. For `SPARQ_Q8_0` it must be 1, and the head size and the other strides are
 * multiples of 32.
 */
typedef struct sparq_attention_args {
  /**
   * sizeof(sparq_attention_args).
   */
  size_t struct_size;
  int64_t batch;
  /**
   * Of the queries and the output.
   */
  int64_t heads;
  /**
   * Of the keys and the values: a divisor of `heads`. Query head h reads head h / (`heads` / `key_heads`).
   */
  int64_t key_heads;
  int64_t query_count;
  int64_t key_count;
  /**
   * The channels of a query and of a key, from 1 to 576.
   */
  int64_t head_size;
  /**
   * The channels of a value and of an output, from 1 to 576.
   */
  int64_t value_head_size;
  const float *queries;
  int64_t query_strides[4];
  const void *keys;
  /**
   * `SPARQ_F32`, `SPARQ_F16`, `SPARQ_BF16` or `SPARQ_Q8_0`.
   */
  enum sparq_dtype key_type;
  int64_t key_strides[4];
  const void *values;
  /**
   * One of the same four.
   */
  enum sparq_dtype value_type;
  int64_t value_strides[4];
  float *output;
  int64_t output_strides[4];
  /**
   * Multiplies each dot product. It is finite, and 0 means 1 / sqrt(`head_size`).
   */
  float scale;
  /**
   * 0 for none. Otherwise each scaled logit x becomes `soft_cap` * tanh(x / `soft_cap`), before the mask is added.
   */
  float soft_cap;
  /**
   * Null, or added to the logits.
   */
  const void *mask;
  /**
   * `SPARQ_F32` or `SPARQ_F16`.
   */
  enum sparq_dtype mask_type;
  /**
   * Along the item, the query head, the query and the key.
   */
  int64_t mask_strides[4];
  /**
   * Null, or one for each item, from 0 to `key_count`. Later keys, values and mask entries are not read.
   */
  const int64_t *key_lengths;
  enum sparq_causal causal;
  /**
   * It may be negative. Under `SPARQ_CAUSAL_NONE` it is 0, like the window.
   */
  int64_t causal_offset;
  /**
   * 0 for none. Otherwise a query at position p sees the keys from p - `window` + 1 to p.
   */
  int64_t window;
  /**
   * Null, or one more logit for each query head. It is neither scaled nor capped, and its value is zero.
   */
  const float *sinks;
  /**
   * Fills the output of a query whose keys are all masked, unless it has a sink. ggml gives 0, and a plain softmax NaN.
   */
  float masked_row_value;
} sparq_attention_args;

/**
 * One piece of a call's work, for `sparq_parallel_for` to run.
 */
typedef void (*sparq_task)(void *task_data, int64_t index);

/**
 * The parallel loop of your own thread pool. It must call `task(task_data, i)` once for each i from 0 to `count` - 1,
 * and return when all of those calls have returned. They may run on any threads and in any order, because tasks never
 * wait for each other.
 *
 * It must not throw an exception, or leave by `longjmp`, `pthread_exit` or any other unwinding.
 */
typedef void (*sparq_parallel_for)(void *pool, int64_t count, sparq_task task, void *task_data);

/**
 * The geometry of a convolution. Each pair is height, then width. For a 1-D convolution, use a height of 1.
 */
typedef struct sparq_conv_shape {
  /**
   * Set this to sizeof(sparq_conv_shape).
   */
  size_t struct_size;
  enum sparq_layout layout;
  int64_t in_channels;
  int64_t out_channels;
  /**
   * The number of groups. It is at least 1, and divides both `in_channels` and `out_channels`.
   */
  int64_t groups;
  /**
   * The kernel's size. It is at least 1, as are the stride and the dilation.
   */
  int64_t kernel[2];
  int64_t stride[2];
  int64_t dilation[2];
  /**
   * The padding at the top, left, bottom and right. It reads as the input's zero point. A negative number crops the
   * input.
   */
  int64_t padding[4];
} sparq_conv_shape;

/**
 * A layer's types, weights and quantization. Start from all zeros. Fields that the types do not use are not read.
 *
 * Float layers take f32 inputs with float weights or blocks, and give f32. Integer layers take u8 or i8 inputs with u8 or i8
 * weights. With S the exact sum of (input - its zero point) * (weight - its zero point) plus the bias, their output is S
 * modulo 2^32 for i32, scale * (float)S for f32, and for u8 and i8 as `sparq_rounding` says, clamped to the type.
 * An i16 input takes i8 or i16 weights, and gives i16 in the same way.
 */
typedef struct sparq_layer {
  /**
   * sizeof(sparq_layer).
   */
  size_t struct_size;
  enum sparq_dtype input_type;
  enum sparq_dtype weight_type;
  enum sparq_dtype output_type;
  const void *weights;
  /**
   * Null, or one for each output channel: int32_t for integer inputs whose quantization is fixed, else float.
   */
  const void *bias;
  /**
   * Within the input's type.
   */
  int32_t input_zero_point;
  /**
   * Within the output's type.
   */
  int32_t output_zero_point;
  const int32_t *weight_zero_points;
  /**
   * 0, 1, or one for each output channel.
   */
  size_t weight_zero_point_count;
  /**
   * The input's scale times the weights' scale. They are finite.
   */
  const float *scales;
  /**
   * 1, or one for each output channel.
   */
  size_t scale_count;
  /**
   * For an 8-bit or i16 output: finite, like its reciprocal.
   */
  float output_scale;
  enum sparq_rounding rounding;
  enum sparq_activation activation;
  enum sparq_strategy strategy;
  /**
   * Lets a linear layer with 8-bit weights and an f32 output take f32 inputs, or integers whose scales come with each
   * run. `scales` are then the weights' alone.
   */
  enum sparq_input_quantization input_quantization;
  /**
   * Null, or the threads that preparing may use. Only weights in blocks use them. The operator does not keep it.
   */
  const struct sparq_context *context;
} sparq_layer;

/**
 * The options of a single run. Zero the struct, then set `struct_size` and the fields that you need.
 */
typedef struct sparq_run_options {
  /**
   * Set this to sizeof(sparq_run_options).
   */
  size_t struct_size;
  /**
   * The scales of an integer input. They are required if its `input_quantization` is not `SPARQ_INPUT_FIXED`, and
   * refused otherwise.
   */
  const float *input_scales;
  /**
   * The number of scales: 1, or the number of rows.
   */
  size_t input_scale_count;
  /**
   * The zero points that go with `input_scales`. Each must be within the range of the input's type.
   */
  const int32_t *input_zero_points;
  /**
   * The number of zero points: 1, or the number of rows. With 0, the zero point is 0.
   */
  size_t input_zero_point_count;
  /**
   * An optional tensor that is added to an f32 output before the activation. It may be the output itself, but must
   * not overlap the output in any other way.
   */
  const float *residual;
  /**
   * The number of elements from one row of the residual to the next. A convolution ignores this, because its
   * residual has the same layout as its output.
   */
  int64_t residual_stride;
  /**
   * For a convolution only: the strides of the input's three outer axes, starting with the batch. A stride of 0
   * means that the axis is contiguous.
   */
  int64_t input_strides[3];
  /**
   * The same for a convolution's output. The gaps between its elements are not written.
   */
  int64_t output_strides[3];
} sparq_run_options;

/**
 * What a prepared operator chose. Set `struct_size` before asking.
 */
typedef struct sparq_operator_info {
  /**
   * sizeof(sparq_operator_info).
   */
  size_t struct_size;
  /**
   * The engine: `SPARQ_STRATEGY_DENSE` or `SPARQ_STRATEGY_SPARSE`.
   */
  enum sparq_strategy strategy;
  /**
   * The share of the weights that are not zero. An integer is zero if it equals its zero point.
   */
  double density;
  /**
   * The memory that the operator holds.
   */
  size_t bytes;
  /**
   * The format that the run reads.
   */
  enum sparq_format format;
  /**
   * The size of what the dense format would multiply: 32 for floats, and 8 for bytes unless they must be widened to 16.
   */
  uint32_t multiply_bits;
} sparq_operator_info;

/**
 * A sparse int8 matrix B in compressed sparse column (CSC) form, as FBGEMM stores it.
 *
 * Entries may be unsorted or zero, and duplicate entries are summed. sparq keeps nothing between calls, so you may
 * change the arrays at any time between them.
 */
typedef struct sparq_csc {
  /**
   * Set this to sizeof(sparq_csc).
   */
  size_t struct_size;
  int64_t rows;
  int64_t columns;
  /**
   * An array of `columns` + 1 positions. Column j has the entries from `column_starts[j]` up to, but not including,
   * `column_starts[j + 1]`.
   */
  const int32_t *column_starts;
  const int8_t *values;
  size_t value_count;
  /**
   * The row of each entry. Only `sparq_csc_spmdm` reads it.
   */
  const uint16_t *row_indices;
  size_t row_index_count;
  /**
   * The vertical offset, the horizontal offset and the input channel of each entry. The offsets are in pixels. Only
   * `sparq_csc_conv` reads these three arrays.
   */
  const int16_t *tap_rows;
  const int16_t *tap_columns;
  const int16_t *tap_channels;
  /**
   * The length of the shortest of the three tap arrays.
   */
  size_t tap_count;
} sparq_csc;

/**
 * The block of a product to compute: a range of the rows of A, and a range of the columns of B.
 */
typedef struct sparq_block {
  int64_t row_start;
  int64_t row_size;
  int64_t col_start;
  int64_t col_size;
} sparq_block;

/**
 * The shape of the input of `sparq_csc_conv`, which is u8 in NHWC order. Each pair is height, then width.
 */
typedef struct sparq_csc_image {
  /**
   * Set this to sizeof(sparq_csc_image).
   */
  size_t struct_size;
  int64_t batch;
  int64_t channels;
  int64_t input[2];
  int64_t output[2];
  /**
   * Each stride is at least 1.
   */
  int64_t stride[2];
  /**
   * The padding at the top and the left. A negative number crops the input.
   */
  int64_t padding[2];
  /**
   * The value that a tap reads outside the image. It is not subtracted from the input.
   */
  int32_t zero_point;
} sparq_csc_image;

/**
 * An operand of `sparq_meta_stream_gemm_i32`. It is a u8 matrix of m or n lines, each with k elements.
 */
typedef struct sparq_meta_stream {
  const uint8_t *data;
  /**
   * If this is true, element d of line x is `data[d * stride + x]`. Otherwise it is `data[x * stride + d]`.
   */
  bool column_major;
  int32_t stride;
  /**
   * The sum of a line's elements is multiplied by this, and added to each result that uses the line.
   */
  int32_t multiplicative_sum_offset;
  /**
   * This is added to every result.
   */
  int32_t additive_sum_offset;
} sparq_meta_stream;

/**
 * Where the entries of CSR weights lie, as in scipy's `indptr` and `indices`, or PyTorch's `crow_indices` and
 * `col_indices`.
 */
typedef struct sparq_csr {
  /**
   * sizeof(sparq_csr).
   */
  size_t struct_size;
  /**
   * 4 if both arrays hold int32_t, or 8 for int64_t.
   */
  size_t index_bytes;
  /**
   * `out_features` + 1 positions, from 0: output i has the entries from `row_starts[i]` up to `row_starts[i + 1]`.
   */
  const void *row_starts;
  /**
   * Each entry's input.
   */
  const void *column_indices;
  /**
   * The length of `column_indices`, and of the layer's `weights`.
   */
  size_t entry_count;
} sparq_csr;

/**
 * The attributes and the small arrays of ONNX Runtime's `MatMulNBits`. A row has `in_features` / `block_size` blocks,
 * rounded up.
 */
typedef struct sparq_nbits {
  /**
   * sizeof(sparq_nbits).
   */
  size_t struct_size;
  /**
   * 4 or 8.
   */
  int32_t bits;
  /**
   * A power of two from 16 to 256.
   */
  int32_t block_size;
  /**
   * `SPARQ_F32` or `SPARQ_F16`.
   */
  enum sparq_dtype scale_type;
  const void *scales;
  /**
   * One for each block of each row.
   */
  size_t scale_count;
  /**
   * Null for 8 or 128. Otherwise one for each block, packed like the weights, with each row starting a byte.
   */
  const uint8_t *zero_points;
  size_t zero_point_bytes;
} sparq_nbits;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * For each item, head and query: output = softmax(scale * query * transpose(keys) + mask) * values.
 *
 * A key is masked if it is past its item's key length, outside the causal range or the window, or if its mask is minus
 * infinity. Nothing in a masked key or value, not even NaN, reaches that query's output. A finite mask is only added.
 *
 * # Safety
 * The context is null or live, and `args` null or readable. The arrays have their sizes, and the output overlaps no other.
 */
enum sparq_status sparq_attention(struct sparq_context *context,
                                  const struct sparq_attention_args *args);

/**
 * Creates a context that uses at most `threads` threads, and never more than the usable CPUs. Pass 0 to use all of
 * them.
 *
 * Worker threads start when a call first needs them. All contexts from this function share the workers, which last
 * until the process exits.
 *
 * # Safety
 * `out` is null, or writable.
 */
enum sparq_status sparq_context_create(int32_t threads, struct sparq_context **out);

/**
 * Creates a context that runs on your own thread pool, and starts no threads itself. sparq calls `parallel_for` with
 * `pool` and at most `threads` tasks at a time. Pass 0 for one task per usable CPU.
 *
 * # Safety
 * `out` is null or writable. `parallel_for` and `pool` stay valid for as long as the context is used.
 */
enum sparq_status sparq_context_create_with_pool(int32_t threads,
                                                 sparq_parallel_for parallel_for,
                                                 void *pool,
                                                 struct sparq_context **out);

/**
 * Frees a context. Passing null does nothing.
 *
 * # Safety
 * The context is null, or live and not in use.
 */
void sparq_context_destroy(struct sparq_context *context);

/**
 * Computes the output's height and width for an input of `height` x `width`.
 *
 * Each is (input + both paddings - dilation * (kernel - 1) - 1) / stride + 1. If the kernel does not fit in the padded
 * input, the call is refused.
 *
 * # Safety
 * `shape` is null or readable. `out_height` and `out_width` are null or writable.
 */
enum sparq_status sparq_conv_output_size(const struct sparq_conv_shape *shape,
                                         int64_t height,
                                         int64_t width,
                                         int64_t *out_height,
                                         int64_t *out_width);

/**
 * Creates a convolution and packs its weights. It copies all of the layer's arrays, so you may free them afterwards.
 *
 * # Safety
 * The layer's arrays have the sizes that the shape implies, and `out` is null or writable.
 */
enum sparq_status sparq_conv_create(const struct sparq_layer *layer,
                                    const struct sparq_conv_shape *shape,
                                    struct sparq_conv **out);

/**
 * Runs a convolution on `batch` images of `height` x `width`.
 *
 * # Safety
 * `conv` and `context` are each null or live. The input and the output have the sizes that the shape implies, and do
 * not overlap.
 */
enum sparq_status sparq_conv_run(const struct sparq_conv *conv,
                                 struct sparq_context *context,
                                 int64_t batch,
                                 int64_t height,
                                 int64_t width,
                                 const void *input,
                                 void *output);

/**
 * Like `sparq_conv_run`, with options. Only the residual and the strides apply to a convolution. `options` may be
 * null.
 *
 * # Safety
 * As for `sparq_conv_run`. A residual has the same size as the output.
 */
enum sparq_status sparq_conv_run_with(const struct sparq_conv *conv,
                                      struct sparq_context *context,
                                      int64_t batch,
                                      int64_t height,
                                      int64_t width,
                                      const void *input,
                                      void *output,
                                      const struct sparq_run_options *options);

/**
 * Runs a convolution once, straight from the layer's arrays, and keeps nothing.
 *
 * It uses the dense format. With `SPARQ_STRATEGY_SPARSE` it instead creates an operator, runs it and frees it. Unlike
 * `sparq_conv_create`, it accepts any values for the scales.
 *
 * # Safety
 * As for `sparq_conv_create` and `sparq_conv_run`.
 */
enum sparq_status sparq_conv_once(const struct sparq_layer *layer,
                                  const struct sparq_conv_shape *shape,
                                  struct sparq_context *context,
                                  int64_t batch,
                                  int64_t height,
                                  int64_t width,
                                  const void *input,
                                  void *output);

/**
 * Reports the convolution's weight format, the density of its weights, and the memory that it holds.
 *
 * # Safety
 * The operator is null or live, and `out` is null or writable.
 */
enum sparq_status sparq_conv_info(const struct sparq_conv *conv, struct sparq_operator_info *out);

/**
 * Frees a convolution. Passing null does nothing.
 *
 * # Safety
 * The operator is null, or live and not in use.
 */
void sparq_conv_destroy(struct sparq_conv *conv);

/**
 * Computes one block of C = A * B, or of C += A * B if `accumulate` is set. Sums wrap modulo 2^32 and never saturate.
 *
 * A is u8, and both A and C are row-major. `a` points to row 0 of the whole matrix A, but `c` points to the first
 * element of the block. `lda` may be less than B's number of rows.
 *
 * The call runs on the calling thread. Any number of threads may use the same B at once.
 *
 * # Safety
 * B's arrays have their stated lengths, and C has the block's size. Each of the block's rows of A is readable up to
 * the largest row index in B.
 */
enum sparq_status sparq_csc_spmdm(const struct sparq_csc *b,
                                  const struct sparq_block *block,
                                  const uint8_t *a,
                                  int64_t lda,
                                  bool accumulate,
                                  int32_t *c,
                                  int64_t ldc);

/**
 * Like `sparq_csc_spmdm`, for a convolution over the image `a`. Each row of the product is an output pixel (n, oh,
 * ow).
 *
 * An entry of B reads its input channel at the row oh * stride[0] - padding[0] + its tap row, and at the
 * column ow * stride[1] - padding[1] + its tap column.
 *
 * # Safety
 * B's arrays have their stated lengths, `a` has the image's size, and C has the block's size.
 */
enum sparq_status sparq_csc_conv(const struct sparq_csc *b,
                                 const struct sparq_csc_image *image,
                                 const struct sparq_block *block,
                                 const uint8_t *a,
                                 bool accumulate,
                                 int32_t *c,
                                 int64_t ldc);

/**
 * Computes C = alpha * A * B + beta * C for each of `batch` items. A is m x k, B is k x n, and C is m x n.
 *
 * Leading dimensions and batch strides are in elements. With a batch stride of 0, all items share the same A or B. The
 * items of C must either follow each other in memory, or lie side by side within its leading dimension.
 *
 * If `beta` is 0, C is not read. If `alpha` is 0, A and B are not read. A matrix that is not accessed may be null.
 *
 * # Safety
 * The matrices have these sizes, C overlaps neither A nor B, and the context is null or live.
 */
enum sparq_status sparq_gemm_f32(struct sparq_context *context,
                                 int64_t batch,
                                 int64_t m,
                                 int64_t n,
                                 int64_t k,
                                 float alpha,
                                 const float *a,
                                 enum sparq_major a_major,
                                 int64_t lda,
                                 int64_t a_batch_stride,
                                 const float *b,
                                 enum sparq_major b_major,
                                 int64_t ldb,
                                 int64_t b_batch_stride,
                                 float beta,
                                 float *c,
                                 enum sparq_major c_major,
                                 int64_t ldc,
                                 int64_t c_batch_stride);

/**
 * Like `sparq_gemm_f32`, for bf16 elements (the upper 16 bits of a float). Sums are kept as floats, and each result is
 * truncated to bf16 once, at the end.
 *
 * # Safety
 * As for `sparq_gemm_f32`.
 */
enum sparq_status sparq_gemm_bf16(struct sparq_context *context,
                                  int64_t batch,
                                  int64_t m,
                                  int64_t n,
                                  int64_t k,
                                  float alpha,
                                  const uint16_t *a,
                                  enum sparq_major a_major,
                                  int64_t lda,
                                  int64_t a_batch_stride,
                                  const uint16_t *b,
                                  enum sparq_major b_major,
                                  int64_t ldb,
                                  int64_t b_batch_stride,
                                  float beta,
                                  uint16_t *c,
                                  enum sparq_major c_major,
                                  int64_t ldc,
                                  int64_t c_batch_stride);

/**
 * Multiplies two u8 matrices into i32, as gemmlowp's `multi_thread_gemm_i32` does.
 *
 * result[i][j] is the sum over d of (lhs[i][d] + lhs_offset) * (rhs[j][d] + rhs_offset), modulo 2^32. `lhs` is m x k,
 * `rhs` is n x k, and `result` is m x n. All three are row-major and contiguous.
 *
 * `max_threads` includes the calling thread. 0 means every usable CPU, and a negative number means 1. `pool` and
 * `scratch` are not used, and may be null.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemm_i32(void *pool,
                                                   int32_t max_threads,
                                                   uint8_t *scratch,
                                                   const uint8_t *lhs,
                                                   const uint8_t *rhs,
                                                   int32_t m,
                                                   int32_t n,
                                                   int32_t k,
                                                   int32_t lhs_offset,
                                                   int32_t rhs_offset,
                                                   int32_t *result);

/**
 * Like `sparq_meta_multi_thread_gemm_i32`, with each sum converted to float and multiplied by `result_offset`.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemm_f(void *pool,
                                                 int32_t max_threads,
                                                 uint8_t *scratch,
                                                 const uint8_t *lhs,
                                                 const uint8_t *rhs,
                                                 int32_t m,
                                                 int32_t n,
                                                 int32_t k,
                                                 int32_t lhs_offset,
                                                 int32_t rhs_offset,
                                                 float result_offset,
                                                 float *result);

/**
 * Like `sparq_meta_multi_thread_gemm_i32`, with u8 results. Each sum becomes (sum + sum_offset) * multiplier, modulo
 * 2^32. That is shifted right with rounding, or left if `shift` is negative, and clamped to 0..255.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemm_q8(void *pool,
                                                  int32_t max_threads,
                                                  uint8_t *scratch,
                                                  const uint8_t *lhs,
                                                  const uint8_t *rhs,
                                                  int32_t m,
                                                  int32_t n,
                                                  int32_t k,
                                                  int32_t lhs_offset,
                                                  int32_t rhs_offset,
                                                  int32_t sum_offset,
                                                  int32_t multiplier,
                                                  int32_t shift,
                                                  uint8_t *result);

/**
 * Like `sparq_meta_multi_thread_gemm_i32`, with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemv_i32(void *pool,
                                                   int32_t max_threads,
                                                   uint8_t *scratch,
                                                   const uint8_t *lhs,
                                                   const uint8_t *rhs,
                                                   int32_t n,
                                                   int32_t k,
                                                   int32_t lhs_offset,
                                                   int32_t rhs_offset,
                                                   int32_t *result);

/**
 * Like `sparq_meta_multi_thread_gemm_f`, with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemv_f(void *pool,
                                                 int32_t max_threads,
                                                 uint8_t *scratch,
                                                 const uint8_t *lhs,
                                                 const uint8_t *rhs,
                                                 int32_t n,
                                                 int32_t k,
                                                 int32_t lhs_offset,
                                                 int32_t rhs_offset,
                                                 float result_offset,
                                                 float *result);

/**
 * Like `sparq_meta_multi_thread_gemm_q8`, with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_multi_thread_gemv_q8(void *pool,
                                                  int32_t max_threads,
                                                  uint8_t *scratch,
                                                  const uint8_t *lhs,
                                                  const uint8_t *rhs,
                                                  int32_t n,
                                                  int32_t k,
                                                  int32_t lhs_offset,
                                                  int32_t rhs_offset,
                                                  int32_t sum_offset,
                                                  int32_t multiplier,
                                                  int32_t shift,
                                                  uint8_t *result);

/**
 * Like `sparq_meta_multi_thread_gemm_i32`, on the calling thread. The result's rows are `result_stride` elements
 * apart.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemm_i32_strided(uint8_t *scratch,
                                              const uint8_t *lhs,
                                              const uint8_t *rhs,
                                              int32_t m,
                                              int32_t n,
                                              int32_t k,
                                              int32_t lhs_offset,
                                              int32_t rhs_offset,
                                              int32_t *result,
                                              int32_t result_stride);

/**
 * Like `sparq_meta_multi_thread_gemm_f`, on the calling thread. The result's rows are `result_stride` elements apart.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemm_f_strided(uint8_t *scratch,
                                            const uint8_t *lhs,
                                            const uint8_t *rhs,
                                            int32_t m,
                                            int32_t n,
                                            int32_t k,
                                            int32_t lhs_offset,
                                            int32_t rhs_offset,
                                            float result_offset,
                                            float *result,
                                            int32_t result_stride);

/**
 * Like `sparq_meta_multi_thread_gemm_q8`, on the calling thread. The result's rows are `result_stride` elements apart.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemm_q8_strided(uint8_t *scratch,
                                             const uint8_t *lhs,
                                             const uint8_t *rhs,
                                             int32_t m,
                                             int32_t n,
                                             int32_t k,
                                             int32_t lhs_offset,
                                             int32_t rhs_offset,
                                             int32_t sum_offset,
                                             int32_t multiplier,
                                             int32_t shift,
                                             uint8_t *result,
                                             int32_t result_stride);

/**
 * Like `sparq_meta_multi_thread_gemm_i32`, on the calling thread and with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemv_i32(uint8_t *scratch,
                                      const uint8_t *lhs,
                                      const uint8_t *rhs,
                                      int32_t n,
                                      int32_t k,
                                      int32_t lhs_offset,
                                      int32_t rhs_offset,
                                      int32_t *result);

/**
 * Like `sparq_meta_multi_thread_gemm_f`, on the calling thread and with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemv_f(uint8_t *scratch,
                                    const uint8_t *lhs,
                                    const uint8_t *rhs,
                                    int32_t n,
                                    int32_t k,
                                    int32_t lhs_offset,
                                    int32_t rhs_offset,
                                    float result_offset,
                                    float *result);

/**
 * Like `sparq_meta_multi_thread_gemm_q8`, on the calling thread and with m = 1.
 *
 * # Safety
 * The matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_gemv_q8(uint8_t *scratch,
                                     const uint8_t *lhs,
                                     const uint8_t *rhs,
                                     int32_t n,
                                     int32_t k,
                                     int32_t lhs_offset,
                                     int32_t rhs_offset,
                                     int32_t sum_offset,
                                     int32_t multiplier,
                                     int32_t shift,
                                     uint8_t *result);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_i32`, which ignores its scratch.
 */
int32_t sparq_meta_gemm_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_f`, which ignores its scratch.
 */
int32_t sparq_meta_gemm_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemm_q8`, which ignores its scratch.
 */
int32_t sparq_meta_gemm_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_i32`, which ignores its scratch.
 */
int32_t sparq_meta_gemv_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_f`, which ignores its scratch.
 */
int32_t sparq_meta_gemv_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Returns a small, positive scratch size for `sparq_meta_multi_thread_gemv_q8`, which ignores its scratch.
 */
int32_t sparq_meta_gemv_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * Multiplies two u8 matrices into floats, as gemmlowp's `EightBitIntGemm` does.
 *
 * c[i][j] is `c_offset` times the sum over d of (a[i][d] + a_offset) * (b[d][j] + b_offset). The sum wraps modulo
 * 2^32. `a` is m x k, `b` is k x n, and `c` is m x n.
 *
 * A matrix is row-major if its transpose flag is true, and column-major otherwise. `max_threads` means the same as in
 * `sparq_meta_multi_thread_gemm_i32`.
 *
 * # Safety
 * The matrices have their sizes, and c overlaps neither input.
 */
enum sparq_status sparq_eight_bit_int_gemm_f(int32_t max_threads,
                                             bool transpose_a,
                                             bool transpose_b,
                                             bool transpose_c,
                                             int32_t m,
                                             int32_t n,
                                             int32_t k,
                                             const uint8_t *a,
                                             int32_t a_offset,
                                             int32_t lda,
                                             const uint8_t *b,
                                             int32_t b_offset,
                                             int32_t ldb,
                                             float *c,
                                             float c_offset,
                                             int32_t ldc);

/**
 * Like `sparq_eight_bit_int_gemm_f`, with u8 results. Each sum becomes (sum + c_offset) * c_mult_int, modulo 2^32.
 * That is shifted right by `c_shift` with rounding, and clamped to 0..255. `c_shift` must be from 0 to 31. If k is 0,
 * `c` is not written.
 *
 * # Safety
 * The matrices have their sizes, and c overlaps neither input.
 */
enum sparq_status sparq_eight_bit_int_gemm_q8(int32_t max_threads,
                                              bool transpose_a,
                                              bool transpose_b,
                                              bool transpose_c,
                                              int32_t m,
                                              int32_t n,
                                              int32_t k,
                                              const uint8_t *a,
                                              int32_t a_offset,
                                              int32_t lda,
                                              const uint8_t *b,
                                              int32_t b_offset,
                                              int32_t ldb,
                                              uint8_t *c,
                                              int32_t c_offset,
                                              int32_t c_mult_int,
                                              int32_t c_shift,
                                              int32_t ldc);

/**
 * Multiplies two streams into an m x n matrix of i32, as gemmlowp's template `Gemm` does.
 *
 * result[i][j] is the dot product of line i of the left stream and line j of the right one, plus the offsets of both
 * streams, modulo 2^32. The result's rows are `result_stride` bytes apart.
 *
 * # Safety
 * The context is null or live, the matrices have their sizes, and the result overlaps neither input.
 */
enum sparq_status sparq_meta_stream_gemm_i32(const struct sparq_context *context,
                                             int32_t m,
                                             int32_t n,
                                             int32_t k,
                                             const struct sparq_meta_stream *left_stream,
                                             const struct sparq_meta_stream *right_stream,
                                             int32_t *result,
                                             int32_t result_stride);

/**
 * Like `sparq_meta_stream_gemm_i32`, with each sum converted to float and multiplied by `scale`.
 *
 * # Safety
 * As for `sparq_meta_stream_gemm_i32`.
 */
enum sparq_status sparq_meta_stream_gemm_f(const struct sparq_context *context,
                                           int32_t m,
                                           int32_t n,
                                           int32_t k,
                                           const struct sparq_meta_stream *left_stream,
                                           const struct sparq_meta_stream *right_stream,
                                           float scale,
                                           float *result,
                                           int32_t result_stride);

/**
 * Like `sparq_meta_stream_gemm_i32`, with u8 results. Each sum becomes sum * multiplicative_offset + rounding_offset.
 * That is shifted left, or right if `shift` is negative, and clamped to 0..255. The steps before the clamp wrap modulo
 * 2^32.
 *
 * # Safety
 * As for `sparq_meta_stream_gemm_i32`.
 */
enum sparq_status sparq_meta_stream_gemm_q8(const struct sparq_context *context,
                                            int32_t m,
                                            int32_t n,
                                            int32_t k,
                                            const struct sparq_meta_stream *left_stream,
                                            const struct sparq_meta_stream *right_stream,
                                            int32_t multiplicative_offset,
                                            int32_t rounding_offset,
                                            int32_t shift,
                                            uint8_t *result,
                                            int32_t result_stride);

/**
 * Quantizes floats to u8: output = (input - range_min) * range_scale + range_offset. The result is truncated and
 * clamped to 0..255, and NaN gives 0.
 *
 * In all of these transforms, each float operation is rounded separately, with no fused multiply-add.
 *
 * # Safety
 * The context is null or live, and the arrays have `count` elements and do not overlap.
 */
enum sparq_status sparq_meta_quantize(const struct sparq_context *context,
                                      int32_t count,
                                      const float *input,
                                      float range_min,
                                      float range_offset,
                                      float range_scale,
                                      uint8_t *output);

/**
 * Converts u8 to floats: output = (input - range_offset) * range_scale + range_min.
 *
 * # Safety
 * As for `sparq_meta_quantize`.
 */
enum sparq_status sparq_meta_dequantize(const struct sparq_context *context,
                                        int32_t count,
                                        const uint8_t *input,
                                        float range_min,
                                        float range_offset,
                                        float range_scale,
                                        float *output);

/**
 * Requantizes i32 to u8. The result is rounded to nearest even and clamped to 0..255, and NaN gives 0.
 *
 * With t = (input - input_range_offset) * input_range_scale + (input_range_min - output_range_min),
 * output = t * one_over_output_range_scale + output_range_offset.
 *
 * # Safety
 * As for `sparq_meta_quantize`.
 */
enum sparq_status sparq_meta_requantize(const struct sparq_context *context,
                                        int32_t count,
                                        const int32_t *input,
                                        float input_range_min,
                                        float input_range_offset,
                                        float input_range_scale,
                                        float output_range_min,
                                        float output_range_offset,
                                        float one_over_output_range_scale,
                                        uint8_t *output);

/**
 * Clamps each byte: output = min(max(input, low), high).
 *
 * # Safety
 * As for `sparq_meta_quantize`, but the output may be the input.
 */
enum sparq_status sparq_meta_min_max(const struct sparq_context *context,
                                     int32_t count,
                                     const uint8_t *input,
                                     uint8_t low,
                                     uint8_t high,
                                     uint8_t *output);

/**
 * Adds a u8 bias to each row of a u8 input, giving i32. The input and the output are contiguous `rows` x `count`
 * matrices, and the bias has `count` elements. The result is truncated and saturated, and NaN gives 0.
 *
 * With t = (input * input_range_scale + input_range_min) + (bias * bias_range_scale + bias_range_min),
 * output = (t - output_range_min) * one_over_output_range_scale + output_range_offset.
 *
 * # Safety
 * The context is null or live, the arrays have their sizes, and the output overlaps neither of the others.
 */
enum sparq_status sparq_meta_bias_add(const struct sparq_context *context,
                                      int32_t rows,
                                      int32_t count,
                                      const uint8_t *input,
                                      const uint8_t *bias,
                                      float input_range_min,
                                      float input_range_scale,
                                      float bias_range_min,
                                      float bias_range_scale,
                                      float output_range_min,
                                      float output_range_offset,
                                      float one_over_output_range_scale,
                                      int32_t *output);

/**
 * Returns the library's version, such as "1.2.3".
 */
const char *sparq_version(void);

/**
 * Returns the name of the ISA level in use, spelled as in the environment variable `SPARQ_ISA`.
 */
const char *sparq_isa(void);

/**
 * Returns the message of this thread's last error, or "" if it has had none. The thread's next error replaces the
 * text.
 *
 * If any message could not be stored for lack of memory, a thread without a message reads "out of memory" from then
 * on.
 */
const char *sparq_last_error(void);

/**
 * Sets this thread's last error to `message`, and returns `status`. The C++ headers use it to report their own errors.
 *
 * # Safety
 * `message` is null, or a C string.
 */
enum sparq_status sparq_set_last_error(enum sparq_status status, const char *message);

/**
 * Prepares output = input * transpose(weights) + bias. The weights are row-major, `out_features` x `in_features`.
 * Everything that the layer points to is copied.
 *
 * # Safety
 * The layer's arrays have their sizes, and `out` is null or writable.
 */
enum sparq_status sparq_linear_create(const struct sparq_layer *layer,
                                      int64_t out_features,
                                      int64_t in_features,
                                      struct sparq_linear **out);

/**
 * Like `sparq_linear_create`, where the layer's `weights` are the values of a CSR matrix's entries.
 *
 * A row's entries may be in any order. Repeated ones are added, and an integer sum that leaves the weights' type is
 * refused. An absent integer equals its zero point, which must lie within the type.
 *
 * # Safety
 * The arrays have their sizes, and `out` is null or writable.
 */
enum sparq_status sparq_linear_create_csr(const struct sparq_layer *layer,
                                          const struct sparq_csr *csr,
                                          int64_t out_features,
                                          int64_t in_features,
                                          struct sparq_linear **out);

/**
 * Like `sparq_linear_create`, where the layer's `weights` are the input B of `MatMulNBits`, in whole blocks. Its
 * `weight_type` is `SPARQ_U8`, and its input and output are f32.
 *
 * # Safety
 * The arrays have their sizes, and `out` is null or writable.
 */
enum sparq_status sparq_linear_create_nbits(const struct sparq_layer *layer,
                                            const struct sparq_nbits *nbits,
                                            int64_t out_features,
                                            int64_t in_features,
                                            struct sparq_linear **out);

/**
 * Runs `rows` rows. Strides are in elements, from one row to the next, and no less than a row's length.
 *
 * # Safety
 * The operator is null or live, and so is the context. The input and the output have their sizes, and do not overlap.
 */
enum sparq_status sparq_linear_run(const struct sparq_linear *linear,
                                   struct sparq_context *context,
                                   int64_t rows,
                                   const void *input,
                                   int64_t input_stride,
                                   void *output,
                                   int64_t output_stride);

/**
 * `sparq_linear_run` with options, which may be null.
 *
 * # Safety
 * As for `sparq_linear_run`, and the options' arrays have their sizes.
 */
enum sparq_status sparq_linear_run_with(const struct sparq_linear *linear,
                                        struct sparq_context *context,
                                        int64_t rows,
                                        const void *input,
                                        int64_t input_stride,
                                        void *output,
                                        int64_t output_stride,
                                        const struct sparq_run_options *options);

/**
 * Tells which format a run of `rows` rows uses, how dense the weights are, and how much memory the operator holds.
 *
 * # Safety
 * The operator is null or live, and `out` is null or writable.
 */
enum sparq_status sparq_linear_info(const struct sparq_linear *linear, int64_t rows, struct sparq_operator_info *out);

/**
 * Writes the bytes of the GGUF tensor that the layer was prepared from, so that a host need not keep its own copy.
 * `bytes` is the tensor's size. Any other layer is `SPARQ_UNSUPPORTED`.
 *
 * # Safety
 * The operator is null or live, and `weights` is null or has that many writable bytes.
 */
enum sparq_status sparq_linear_get_weights(const struct sparq_linear *linear, void *weights, int64_t bytes);

/**
 * Frees an operator. Null is harmless.
 *
 * # Safety
 * The operator is null, or live and not in use.
 */
void sparq_linear_destroy(struct sparq_linear *linear);

/**
 * Computes output = lhs * rhs + bias for each of `batch` items, on the calling thread. `lhs` is a row-major
 * `lhs_height` x `lhs_width` matrix, and `rhs` is a vector.
 *
 * Every array is contiguous and holds `element_type`, which is `SPARQ_F32` or `SPARQ_BF16`. If `lhs_batched` or
 * `rhs_batched` is 0, all items share that operand. They always share the bias, which may be null. Sums are kept as
 * floats, and a bf16 result is truncated once, at the end.
 *
 * # Safety
 * The arrays have these sizes, and the output overlaps none of the others.
 */
enum sparq_status sparq_mace_gemv(enum sparq_dtype element_type,
                                  const void *lhs,
                                  const void *rhs,
                                  const void *bias,
                                  int32_t batch,
                                  int32_t lhs_height,
                                  int32_t lhs_width,
                                  int32_t lhs_batched,
                                  int32_t rhs_batched,
                                  void *output);

/**
 * Quantizes floats to u8, as ONNX's `DynamicQuantizeLinear` does and as a layer with a float input would. Use it to
 * quantize an input once for several layers.
 *
 * It writes one scale and one zero point for `SPARQ_INPUT_PER_TENSOR`, or one of each for every row for
 * `SPARQ_INPUT_PER_ROW`.
 *
 * A row's own scale is NaN if any of its values is infinite or NaN. A tensor's scale covers its finite values: NaN
 * becomes the zero point, and infinities saturate.
 *
 * # Safety
 * The arrays have their sizes, and none overlaps another.
 */
enum sparq_status sparq_quantize(enum sparq_input_quantization mode,
                                 int64_t rows,
                                 int64_t columns,
                                 const float *input,
                                 int64_t input_stride,
                                 uint8_t *output,
                                 int64_t output_stride,
                                 float *scales,
                                 int32_t *zero_points);

/**
 * Quantizes a contiguous matrix of weights to i8 from -127 to 127, with one scale for each row. Zeros stay zeros.
 *
 * The scale also keeps the sum of columns 2i and 2i + 1 at most 128 in magnitude, because x86 CPUs without VNNI
 * multiply such weights faster. A row's scale is NaN if any of its weights is infinite or NaN.
 *
 * # Safety
 * The arrays have their sizes, and none overlaps another.
 */
enum sparq_status sparq_quantize_weights(int64_t rows,
                                         int64_t columns,
                                         const float *weights,
                                         int8_t *output,
                                         float *scales);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPARQ_H */
