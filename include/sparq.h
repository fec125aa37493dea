#ifndef SPARQ_H
#define SPARQ_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The outcome of a call. After any but `SPARQ_OK`, `sparq_last_error` tells what went wrong.
 */
typedef enum sparq_status {
  SPARQ_OK = 0,
  /**
   * An argument is null, out of range or at odds with another. The output is untouched.
   */
  SPARQ_INVALID_ARGUMENT,
  /**
   * The arguments are valid, but sparq does not offer that combination. The output is untouched.
   */
  SPARQ_UNSUPPORTED,
  /**
   * An allocation failed. Part of the output may have been written.
   */
  SPARQ_OUT_OF_MEMORY,
  /**
   * A fault in sparq.
   */
  SPARQ_INTERNAL_ERROR,
} sparq_status;

/**
 * How a matrix is stored. With the leading dimension ld, element (i, j) is at i * ld + j, or at j * ld + i.
 */
typedef enum sparq_major {
  SPARQ_ROW_MAJOR = 0,
  SPARQ_COL_MAJOR,
} sparq_major;

/**
 * The threads that a call may use, counting the calling one. Each call takes as many as its work is worth. A null
 * context means the calling thread alone. Any number of threads may use one context at once.
 */
typedef struct sparq_context sparq_context;

/**
 * A share of a call's work.
 */
typedef void (*sparq_task)(void *task_data, int64_t index);

/**
 * The host's parallel loop. It calls `task(task_data, i)` once for each i from 0 to `count` - 1, on any threads and in
 * any order, and returns when all have returned. Tasks never wait for each other.
 */
typedef void (*sparq_parallel_for)(void *pool, int64_t count, sparq_task task, void *task_data);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes a context of at most `threads` threads, and no more than the usable CPUs; 0 means all of those.
 *
 * Workers start when a call first needs them. All such contexts share them, and they last as long as the process.
 *
 * # Safety
 * `out` is null, or writable.
 */
enum sparq_status sparq_context_create(int32_t threads, struct sparq_context **out);

/**
 * Makes a context that starts no threads, and runs on the host's own pool through `parallel_for`, with at most `threads`
 * tasks at a time; 0 means one for each usable CPU.
 *
 * # Safety
 * `out` is null, or writable. `parallel_for` keeps its contract with `pool` for as long as the context is used.
 */
enum sparq_status sparq_context_create_with_pool(int32_t threads,
                                                 sparq_parallel_for parallel_for,
                                                 void *pool,
                                                 struct sparq_context **out);

/**
 * Frees a context. Null is harmless.
 *
 * # Safety
 * The context is null, or live and not in use.
 */
void sparq_context_destroy(struct sparq_context *context);

/**
 * For each of `batch` items, C (m x n) = alpha * A (m x k) * B (k x n) + beta * C.
 *
 * Leading dimensions and batch strides are in elements. A batch stride of 0 gives every item the same A or B. With a
 * `beta` of 0, C is not read; with an `alpha` of 0, A and B are not. A matrix that is not touched may be null.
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
 * The same for bf16, the upper 16 bits of a float. Sums are floats, and each result is truncated once, at the end.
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
 * result (m x n) = the sum over k of (lhs (m x k) + lhs_offset) * (rhs (n x k) + rhs_offset), modulo 2^32.
 *
 * All are row-major without gaps. `max_threads` counts the caller; 0 means every usable CPU, and a negative number 1.
 * `pool` and `scratch` are not used, and may be null.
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
 * Like `sparq_meta_multi_thread_gemm_i32`, with each sum becoming (sum + sum_offset) * multiplier modulo 2^32, which
 * is then shifted right with rounding (left if `shift` is negative) and clamped to a byte.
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
 * `sparq_meta_multi_thread_gemm_i32` with m = 1.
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
 * `sparq_meta_multi_thread_gemm_f` with m = 1.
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
 * `sparq_meta_multi_thread_gemm_q8` with m = 1.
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
 * `sparq_meta_multi_thread_gemm_i32` on the calling thread, with result rows `result_stride` elements apart.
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
 * `sparq_meta_multi_thread_gemm_f` on the calling thread, with result rows `result_stride` elements apart.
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
 * `sparq_meta_multi_thread_gemm_q8` on the calling thread, with result rows `result_stride` elements apart.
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
 * `sparq_meta_multi_thread_gemm_i32` on the calling thread, with m = 1.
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
 * `sparq_meta_multi_thread_gemm_f` on the calling thread, with m = 1.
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
 * `sparq_meta_multi_thread_gemm_q8` on the calling thread, with m = 1.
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
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemm_i32` ignores.
 */
int32_t sparq_meta_gemm_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemm_f` ignores.
 */
int32_t sparq_meta_gemm_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemm_q8` ignores.
 */
int32_t sparq_meta_gemm_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemv_i32` ignores.
 */
int32_t sparq_meta_gemv_i32_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemv_f` ignores.
 */
int32_t sparq_meta_gemv_f_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * A small, positive size for the scratch that `sparq_meta_multi_thread_gemv_q8` ignores.
 */
int32_t sparq_meta_gemv_q8_scratch(int32_t _m, int32_t _n, int32_t _k, int32_t _max_threads);

/**
 * c (m x n) = c_offset * the sum over k of (a (m x k) + a_offset) * (b (k x n) + b_offset), which is modulo 2^32.
 *
 * A matrix is row-major if its transpose flag is true, else column-major. `max_threads` is as for the meta functions.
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
 * Like `sparq_eight_bit_int_gemm_f`, with each sum becoming (sum + c_offset) * c_mult_int modulo 2^32, which is then
 * shifted right by 0 to 31 with rounding and clamped to a byte. With k = 0, c is not written.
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
 * The library's version, such as "1.2.3".
 */
const char *sparq_version(void);

/**
 * The ISA level in use, spelled as for the environment variable `SPARQ_ISA`.
 */
const char *sparq_isa(void);

/**
 * The message of this thread's last error, or "" if it has had none. The next error replaces the text.
 */
const char *sparq_last_error(void);

/**
 * Makes `message` this thread's last error and returns `status`. The C++ headers report their own refusals with it.
 *
 * # Safety
 * `message` is null, or a C string.
 */
enum sparq_status sparq_set_last_error(enum sparq_status status, const char *message);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPARQ_H */
