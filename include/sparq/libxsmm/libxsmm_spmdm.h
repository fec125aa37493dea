#ifndef LIBXSMM_SPMDM_H
#define LIBXSMM_SPMDM_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdint.h>

#ifndef LIBXSMM_TYPEDEFS_H
/** The upper 16 bits of a float. */
typedef unsigned short libxsmm_bfloat16;
#endif

/**
 * The element types. sparq ignores the handle's `datatype`, because each function's name gives its type.
 */
typedef enum libxsmm_spmdm_datatype {
  LIBXSMM_SPMDM_DATATYPE_F32 = 0,
  LIBXSMM_SPMDM_DATATYPE_BFLOAT16 = 1
} libxsmm_spmdm_datatype;

/**
 * The shape of a product, C (m x n) = A (m x k) * B (k x n), and its blocking. It may be moved with `memcpy`.
 */
typedef struct libxsmm_spmdm_handle {
  int m;
  int n;
  int k;
  /**
   * The number of rows in a slice of A.
   */
  int bm;
  /**
   * The number of columns in a compute block.
   */
  int bn;
  /**
   * The number of columns in a slice of A.
   */
  int bk;
  /**
   * m / bm, rounded up.
   */
  int mb;
  /**
   * n / bn, rounded up.
   */
  int nb;
  /**
   * k / bk, rounded up.
   */
  int kb;
  /**
   * This field and those after it are private.
   */
  enum libxsmm_spmdm_datatype datatype;
  char *base_ptr_scratch_A;
  char *base_ptr_scratch_B_scratch_C;
  int memory_for_scratch_per_thread;
} libxsmm_spmdm_handle;

/**
 * A block of A in CSR form. Slice s starts at row (s % mb) * bm and column (s / mb) * bk.
 */
typedef struct libxsmm_CSR_sparseslice {
  /**
   * Row i has the entries from `rowidx[i]` up to `rowidx[i + 1]`.
   */
  uint16_t *rowidx;
  /**
   * Each entry's column within the slice. A row's entries may be in any order, but sorted ones are fastest.
   */
  uint16_t *colidx;
  float *values;
} libxsmm_CSR_sparseslice;

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Initializes `*handle` for products of this shape, and sets `*slices` to an array of mb * kb slices that the handle
 * owns.
 *
 * `max_threads` only influences the number of compute blocks. If a size is negative or too large, or memory runs out,
 * `*slices` is null and the handle has no blocks.
 *
 * # Safety
 * `handle` and `slices` are null, or writable.
 */
void libxsmm_spmdm_init(int M,
                        int N,
                        int K,
                        int max_threads,
                        struct libxsmm_spmdm_handle *handle,
                        struct libxsmm_CSR_sparseslice **slices);

/**
 * Frees the handle's slices, and leaves it with no blocks. It does nothing for null, an all-zero handle, or a handle
 * that was already destroyed.
 *
 * # Safety
 * `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
 */
void libxsmm_spmdm_destroy(struct libxsmm_spmdm_handle *handle);

/**
 * Returns the number of create blocks, which is mb * kb: one for each slice.
 *
 * # Safety
 * `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
 */
int libxsmm_spmdm_get_num_createSparseSlice_blocks(const struct libxsmm_spmdm_handle *handle);

/**
 * Returns the number of compute blocks. Each one writes a separate part of C.
 *
 * # Safety
 * `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
 */
int libxsmm_spmdm_get_num_compute_blocks(const struct libxsmm_spmdm_handle *handle);

/**
 * Compresses one block of A into `slices[block_id]`, dropping the elements that are 0.0 or -0.0.
 *
 * A is a row-major m x k matrix, or k x m if `transa` is 'T' or 't'. Blocks may run in any order, and concurrently.
 * `tid` and `nthreads` are not used.
 *
 * # Safety
 * `a` has m * k elements. The slice has room for bm * bk entries, which is true of the slices that the handle owns.
 */
void libxsmm_spmdm_createSparseSlice_fp32_thread(const struct libxsmm_spmdm_handle *handle,
                                                 char transa,
                                                 const float *a,
                                                 struct libxsmm_CSR_sparseslice *slices,
                                                 int block_id,
                                                 int tid,
                                                 int nthreads);

/**
 * Like `libxsmm_spmdm_createSparseSlice_fp32_thread`, for a bf16 matrix A. The slice's values are still floats.
 *
 * # Safety
 * As for `libxsmm_spmdm_createSparseSlice_fp32_thread`.
 */
void libxsmm_spmdm_createSparseSlice_bfloat16_thread(const struct libxsmm_spmdm_handle *handle,
                                                     char transa,
                                                     const libxsmm_bfloat16 *a,
                                                     struct libxsmm_CSR_sparseslice *slices,
                                                     int block_id,
                                                     int tid,
                                                     int nthreads);

/**
 * Computes one block of C = A * B + beta * C. Call it only after every create block has finished.
 *
 * B is a row-major k x n matrix, or n x k if `transb` is 'T' or 't'. C is m x n, or n x m if `transc` is 'T' or 't'.
 * If `*beta` is zero, C is not read.
 *
 * Blocks may run in any order, and concurrently. `transa`, `alpha`, `tid` and `nthreads` are not used.
 *
 * # Safety
 * `slices` are mb * kb valid slices, `b` has k * n elements and `c` has m * n.
 */
void libxsmm_spmdm_compute_fp32_thread(const struct libxsmm_spmdm_handle *handle,
                                       char transa,
                                       char transb,
                                       const float *alpha,
                                       struct libxsmm_CSR_sparseslice *slices,
                                       const float *b,
                                       char transc,
                                       const float *beta,
                                       float *c,
                                       int block_id,
                                       int tid,
                                       int nthreads);

/**
 * Like `libxsmm_spmdm_compute_fp32_thread`, for a bf16 matrix B. C is still float.
 *
 * If the bits of `*beta` are from 0 to 127, they are read as that integer. Any other bits are read as a bf16.
 *
 * # Safety
 * As for `libxsmm_spmdm_compute_fp32_thread`.
 */
void libxsmm_spmdm_compute_bfloat16_thread(const struct libxsmm_spmdm_handle *handle,
                                           char transa,
                                           char transb,
                                           const libxsmm_bfloat16 *alpha,
                                           struct libxsmm_CSR_sparseslice *slices,
                                           const libxsmm_bfloat16 *b,
                                           char transc,
                                           const libxsmm_bfloat16 *beta,
                                           float *c,
                                           int block_id,
                                           int tid,
                                           int nthreads);

#ifdef __cplusplus
}
#endif

#endif  /* LIBXSMM_SPMDM_H */
