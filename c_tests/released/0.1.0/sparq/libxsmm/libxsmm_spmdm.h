/* sparq/libxsmm/libxsmm_spmdm.h of sparq 0.1.0, from tools/freeze-headers. Never edit it. */
#ifndef LIBXSMM_SPMDM_H
#define LIBXSMM_SPMDM_H
#include <stdint.h>
#ifndef LIBXSMM_TYPEDEFS_H
typedef unsigned short libxsmm_bfloat16;
#endif
typedef enum libxsmm_spmdm_datatype { LIBXSMM_SPMDM_DATATYPE_F32 = 0, LIBXSMM_SPMDM_DATATYPE_BFLOAT16 = 1, } libxsmm_spmdm_datatype;
typedef struct libxsmm_spmdm_handle { int m; int n; int k; int bm; int bn; int bk; int mb; int nb; int kb; enum libxsmm_spmdm_datatype datatype; char *base_ptr_scratch_A; char *base_ptr_scratch_B_scratch_C; int memory_for_scratch_per_thread; } libxsmm_spmdm_handle;
typedef struct libxsmm_CSR_sparseslice { uint16_t *rowidx; uint16_t *colidx; float *values; } libxsmm_CSR_sparseslice;
#ifdef __cplusplus
extern "C" {
#endif // __cplusplus
void libxsmm_spmdm_init(int M, int N, int K, int max_threads, struct libxsmm_spmdm_handle *handle, struct libxsmm_CSR_sparseslice **slices);
void libxsmm_spmdm_destroy(struct libxsmm_spmdm_handle *handle);
int libxsmm_spmdm_get_num_createSparseSlice_blocks(const struct libxsmm_spmdm_handle *handle);
int libxsmm_spmdm_get_num_compute_blocks(const struct libxsmm_spmdm_handle *handle);
void libxsmm_spmdm_createSparseSlice_fp32_thread(const struct libxsmm_spmdm_handle *handle, char transa, const float *a, struct libxsmm_CSR_sparseslice *slices, int block_id, int tid, int nthreads);
void libxsmm_spmdm_createSparseSlice_bfloat16_thread(const struct libxsmm_spmdm_handle *handle, char transa, const libxsmm_bfloat16 *a, struct libxsmm_CSR_sparseslice *slices, int block_id, int tid, int nthreads);
void libxsmm_spmdm_compute_fp32_thread(const struct libxsmm_spmdm_handle *handle, char transa, char transb, const float *alpha, struct libxsmm_CSR_sparseslice *slices, const float *b, char transc, const float *beta, float *c, int block_id, int tid, int nthreads);
void libxsmm_spmdm_compute_bfloat16_thread(const struct libxsmm_spmdm_handle *handle, char transa, char transb, const libxsmm_bfloat16 *alpha, struct libxsmm_CSR_sparseslice *slices, const libxsmm_bfloat16 *b, char transc, const libxsmm_bfloat16 *beta, float *c, int block_id, int tid, int nthreads);
#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
#endif
