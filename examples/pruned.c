/* Multiplies a pruned weight matrix by a dense one through libxsmm's spmdm calls, checks the result and times it. */
#include <libxsmm_spmdm.h>
#include <sparq.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { M = 768, N = 128, K = 768, PERCENT_ZEROS = 90, RUNS = 100 };
static float a[M][K], b[K][N], c[M][N];

int main(void) {
  /* Small multiples of 0.5 keep the sums exact. */
  for (int p = 0; p < K; p++) {
    for (int i = 0; i < M; i++) a[i][p] = rand() % 100 < PERCENT_ZEROS ? 0 : rand() % 8 - 3.5f;
    for (int j = 0; j < N; j++) b[p][j] = rand() % 9 - 4;
  }

  /* Compress A once. In both loops over blocks, any thread may run any block. */
  libxsmm_spmdm_handle handle;
  libxsmm_CSR_sparseslice* slices;
  libxsmm_spmdm_init(M, N, K, 1, &handle, &slices);
  for (int block = 0; block < libxsmm_spmdm_get_num_createSparseSlice_blocks(&handle); block++)
    libxsmm_spmdm_createSparseSlice_fp32_thread(&handle, 'N', *a, slices, block, 0, 1);

  const float alpha = 1, beta = 0;
  const clock_t start = clock();
  for (int run = 0; run < RUNS; run++) {
    for (int block = 0; block < libxsmm_spmdm_get_num_compute_blocks(&handle); block++)
      libxsmm_spmdm_compute_fp32_thread(&handle, 'N', 'N', &alpha, slices, *b, 'N', &beta, *c, block, 0, 1);
  }
  const double ms = 1e3 * (clock() - start) / CLOCKS_PER_SEC / RUNS;
  libxsmm_spmdm_destroy(&handle);

  for (int i = 0; i < M; i++) {
    for (int j = 0; j < N; j++) {
      float sum = 0;
      for (int p = 0; p < K; p++) sum += a[i][p] * b[p][j];
      if (c[i][j] != sum) {
        fprintf(stderr, "c[%d][%d] is %g, not %g. %s\n", i, j, c[i][j], sum, sparq_last_error());
        return 1;
      }
    }
  }
  printf("sparq %s on %s: %d x %d with %d%% zeros, times %d x %d, is correct\n", sparq_version(), sparq_isa(), M, K,
         PERCENT_ZEROS, K, N);
  printf("%.3f ms on one thread: a dense kernel would need %.0f GFLOP/s\n", ms, 2e-6 * M * N * K / ms);
  return 0;
}
