#ifndef LIBXSMM_SPMDM_H
#define LIBXSMM_SPMDM_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdint.h>

#ifndef LIBXSMM_TYPEDEFS_H
/** The upper 16 bits of a float. */
typedef unsigned short libxsmm_bfloat16;
#endif

/**
 * Element types. Nothing reads the handle's field of this type: each function's name gives its own.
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
   * Rows in a slice of A.
   */
  int bm;
  /**
   * Columns in a compute block.
   */
  int bn;
  /**
   * Columns in a slice of A.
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
   * Private, like the fields after it.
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
   * Each entry's column within the slice. A row's entries may be in any order, and are quickest if these rise.
   */
  uint16_t *colidx;
  float *values;
} libxsmm_CSR_sparseslice;

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Sets up `*handle` for products of this shape, and points `*slices` to mb * kb slices that the handle owns.
 *
 * `max_threads` only guides how many compute blocks there are. If a size is negative or cannot be served, `*slices` is
 * null and the handle has no blocks.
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
 * Frees the handle's slices, and leaves it with no blocks. Null, an all-zero handle and a second call are harmless.
 *
 * # Safety
 * `handle` is one of those, or was set up by `libxsmm_spmdm_init`.
 */
void libxsmm_spmdm_destroy(struct libxsmm_spmdm_handle *handle);

/**
 * The number of create blocks: mb * kb, one for each slice.
 *
 * # Safety
 * `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
 */
int libxsmm_spmdm_get_num_createSparseSlice_blocks(const struct libxsmm_spmdm_handle *handle);

/**
 * The number of compute blocks. They write disjoint parts of C.
 *
 * # Safety
 * `handle` is null, all zeros, or was set up by `libxsmm_spmdm_init`.
 */
int libxsmm_spmdm_get_num_compute_blocks(const struct libxsmm_spmdm_handle *handle);

/**
 * Fills `slices[block_id]` with the elements of its part of A that are not 0.0 or -0.0.
 *
 * A is row-major, m x k, or k x m if `transa` is 'T' or 't'. Blocks may run in any order and at once. `tid` and
 * `nthreads` are not used.
 *
 * # Safety
 * `a` has m * k elements, and the slice has room for bm * bk entries, as the handle's own do.
 */
void libxsmm_spmdm_createSparseSlice_fp32_thread(const struct libxsmm_spmdm_handle *handle,
                                                 char transa,
                                                 const float *a,
                                                 struct libxsmm_CSR_sparseslice *slices,
                                                 int block_id,
                                                 int tid,
                                                 int nthreads);

/**
 * The same for bf16 elements. The slice's values are floats.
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
 * Computes one block of C = A * B + beta * C, after every create block has run.
 *
 * B is row-major, k x n, or n x k if `transb` is 'T' or 't'; C is m x n, or n x m, likewise. If `*beta` is zero, C is not
 * read. Blocks may run in any order and at once. `transa`, `alpha`, `tid` and `nthreads` are not used.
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
 * The same for bf16 elements of B. C is float. In `*beta`, the bits 0 to 127 are those whole numbers, and any others a
 * bf16.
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
