/* sparq.h of sparq 0.1.0, from tools/freeze-headers. Never edit it. */
#ifndef SPARQ_H
#define SPARQ_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
typedef enum sparq_status { SPARQ_OK = 0, SPARQ_INVALID_ARGUMENT, SPARQ_UNSUPPORTED, SPARQ_OUT_OF_MEMORY, SPARQ_INTERNAL_ERROR, } sparq_status;
typedef enum sparq_layout { SPARQ_NCHW = 0, SPARQ_NHWC, SPARQ_NHWC_DEPTHWISE, } sparq_layout;
typedef enum sparq_dtype { SPARQ_F32 = 0, SPARQ_BF16, SPARQ_U8, SPARQ_I8, SPARQ_I32, } sparq_dtype;
typedef enum sparq_rounding { SPARQ_ROUND_EVEN = 0, SPARQ_ROUND_AWAY, } sparq_rounding;
typedef enum sparq_activation { SPARQ_ACTIVATION_NONE = 0, SPARQ_ACTIVATION_RELU, SPARQ_ACTIVATION_RELU6, } sparq_activation;
typedef enum sparq_strategy { SPARQ_STRATEGY_AUTO = 0, SPARQ_STRATEGY_DENSE, SPARQ_STRATEGY_SPARSE, } sparq_strategy;
typedef enum sparq_major { SPARQ_ROW_MAJOR = 0, SPARQ_COL_MAJOR, } sparq_major;
typedef struct sparq_context sparq_context;
typedef struct sparq_conv sparq_conv;
typedef struct sparq_linear sparq_linear;
typedef void (*sparq_task)(void *task_data, int64_t index);
typedef void (*sparq_parallel_for)(void *pool, int64_t count, sparq_task task, void *task_data);
typedef struct sparq_conv_shape { size_t struct_size; enum sparq_layout layout; int64_t in_channels; int64_t out_channels; int64_t groups; int64_t kernel[2]; int64_t stride[2]; int64_t dilation[2]; int64_t padding[4]; } sparq_conv_shape;
typedef struct sparq_layer { size_t struct_size; enum sparq_dtype input_type; enum sparq_dtype weight_type; enum sparq_dtype output_type; const void *weights; const void *bias; int32_t input_zero_point; int32_t output_zero_point; const int32_t *weight_zero_points; size_t weight_zero_point_count; const float *scales; size_t scale_count; float output_scale; enum sparq_rounding rounding; enum sparq_activation activation; enum sparq_strategy strategy; } sparq_layer;
typedef struct sparq_operator_info { size_t struct_size; enum sparq_strategy strategy; double density; size_t bytes; } sparq_operator_info;
typedef struct sparq_csc { size_t struct_size; int64_t rows; int64_t columns; const int32_t *column_starts; const int8_t *values; size_t value_count; const uint16_t *row_indices; size_t row_index_count; const int16_t *tap_rows; const int16_t *tap_columns; const int16_t *tap_channels; size_t tap_count; } sparq_csc;
typedef struct sparq_block { int64_t row_start; int64_t row_size; int64_t col_start; int64_t col_size; } sparq_block;
typedef struct sparq_csc_image { size_t struct_size; int64_t batch; int64_t channels; int64_t input[2]; int64_t output[2]; int64_t stride[2]; int64_t padding[2]; int32_t zero_point; } sparq_csc_image;
#ifdef __cplusplus
extern "C" {
#endif // __cplusplus
enum sparq_status sparq_context_create(int32_t threads, struct sparq_context **out);
enum sparq_status sparq_context_create_with_pool(int32_t threads, sparq_parallel_for parallel_for, void *pool, struct sparq_context **out);
void sparq_context_destroy(struct sparq_context *context);
enum sparq_status sparq_conv_output_size(const struct sparq_conv_shape *shape, int64_t height, int64_t width, int64_t *out_height, int64_t *out_width);
enum sparq_status sparq_conv_create(const struct sparq_layer *layer, const struct sparq_conv_shape *shape, struct sparq_conv **out);
enum sparq_status sparq_conv_run(const struct sparq_conv *conv, struct sparq_context *context, int64_t batch, int64_t height, int64_t width, const void *input, void *output);
enum sparq_status sparq_conv_once(const struct sparq_layer *layer, const struct sparq_conv_shape *shape, struct sparq_context *context, int64_t batch, int64_t height, int64_t width, const void *input, void *output);
enum sparq_status sparq_conv_info(const struct sparq_conv *conv, struct sparq_operator_info *out);
void sparq_conv_destroy(struct sparq_conv *conv);
enum sparq_status sparq_csc_spmdm(const struct sparq_csc *b, const struct sparq_block *block, const uint8_t *a, int64_t lda, bool accumulate, int32_t *c, int64_t ldc);
enum sparq_status sparq_csc_conv(const struct sparq_csc *b, const struct sparq_csc_image *image, const struct sparq_block *block, const uint8_t *a, bool accumulate, int32_t *c, int64_t ldc);
enum sparq_status sparq_gemm_f32(struct sparq_context *context, int64_t batch, int64_t m, int64_t n, int64_t k, float alpha, const float *a, enum sparq_major a_major, int64_t lda, int64_t a_batch_stride, const float *b, enum sparq_major b_major, int64_t ldb, int64_t b_batch_stride, float beta, float *c, enum sparq_major c_major, int64_t ldc, int64_t c_batch_stride);
enum sparq_status sparq_gemm_bf16(struct sparq_context *context, int64_t batch, int64_t m, int64_t n, int64_t k, float alpha, const uint16_t *a, enum sparq_major a_major, int64_t lda, int64_t a_batch_stride, const uint16_t *b, enum sparq_major b_major, int64_t ldb, int64_t b_batch_stride, float beta, uint16_t *c, enum sparq_major c_major, int64_t ldc, int64_t c_batch_stride);
enum sparq_status sparq_meta_multi_thread_gemm_i32(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t *result);
enum sparq_status sparq_meta_multi_thread_gemm_f(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, float result_offset, float *result);
enum sparq_status sparq_meta_multi_thread_gemm_q8(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t sum_offset, int32_t multiplier, int32_t shift, uint8_t *result);
enum sparq_status sparq_meta_multi_thread_gemv_i32(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t *result);
enum sparq_status sparq_meta_multi_thread_gemv_f(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, float result_offset, float *result);
enum sparq_status sparq_meta_multi_thread_gemv_q8(void *pool, int32_t max_threads, uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t sum_offset, int32_t multiplier, int32_t shift, uint8_t *result);
enum sparq_status sparq_meta_gemm_i32_strided(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t *result, int32_t result_stride);
enum sparq_status sparq_meta_gemm_f_strided(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, float result_offset, float *result, int32_t result_stride);
enum sparq_status sparq_meta_gemm_q8_strided(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t m, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t sum_offset, int32_t multiplier, int32_t shift, uint8_t *result, int32_t result_stride);
enum sparq_status sparq_meta_gemv_i32(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t *result);
enum sparq_status sparq_meta_gemv_f(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, float result_offset, float *result);
enum sparq_status sparq_meta_gemv_q8(uint8_t *scratch, const uint8_t *lhs, const uint8_t *rhs, int32_t n, int32_t k, int32_t lhs_offset, int32_t rhs_offset, int32_t sum_offset, int32_t multiplier, int32_t shift, uint8_t *result);
int32_t sparq_meta_gemm_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
int32_t sparq_meta_gemm_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
int32_t sparq_meta_gemm_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
int32_t sparq_meta_gemv_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
int32_t sparq_meta_gemv_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
int32_t sparq_meta_gemv_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);
enum sparq_status sparq_eight_bit_int_gemm_f(int32_t max_threads, bool transpose_a, bool transpose_b, bool transpose_c, int32_t m, int32_t n, int32_t k, const uint8_t *a, int32_t a_offset, int32_t lda, const uint8_t *b, int32_t b_offset, int32_t ldb, float *c, float c_offset, int32_t ldc);
enum sparq_status sparq_eight_bit_int_gemm_q8(int32_t max_threads, bool transpose_a, bool transpose_b, bool transpose_c, int32_t m, int32_t n, int32_t k, const uint8_t *a, int32_t a_offset, int32_t lda, const uint8_t *b, int32_t b_offset, int32_t ldb, uint8_t *c, int32_t c_offset, int32_t c_mult_int, int32_t c_shift, int32_t ldc);
const char *sparq_version(void);
const char *sparq_isa(void);
const char *sparq_last_error(void);
enum sparq_status sparq_set_last_error(enum sparq_status status, const char *message);
enum sparq_status sparq_linear_create(const struct sparq_layer *layer, int64_t out_features, int64_t in_features, struct sparq_linear **out);
enum sparq_status sparq_linear_run(const struct sparq_linear *linear, struct sparq_context *context, int64_t rows, const void *input, int64_t input_stride, void *output, int64_t output_stride);
enum sparq_status sparq_linear_info(const struct sparq_linear *linear, int64_t rows, struct sparq_operator_info *out);
void sparq_linear_destroy(struct sparq_linear *linear);
#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
#endif
