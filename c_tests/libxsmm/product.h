/* Drives one spmdm product the way its users do: workers take block ids from a shared counter. */
#ifndef SPARQ_TEST_PRODUCT_H
#define SPARQ_TEST_PRODUCT_H

#include "support.h"

#include <libxsmm_spmdm.h>
#include <math.h>
#include <pthread.h>

typedef union {
  float f32;
  libxsmm_bfloat16 bf16;
} scalar;

/* Memory that touches an inaccessible page. */
typedef struct {
  void* data;
  size_t count;
  bool bf16;
} operand;

typedef struct {
  libxsmm_spmdm_handle handle;
  libxsmm_CSR_sparseslice* slices;
  operand a, b, c;
  char transa, transb, transc;
  const scalar *alpha, *beta;
} product;

static inline size_t operand_bytes(operand x) { return x.count * (x.bf16 ? 2 : 4); }
static inline void operand_free(operand x) { guarded_free(x.data, operand_bytes(x)); }

static inline operand operand_alloc(size_t count, bool bf16, guard_side side) {
  operand x = {NULL, count, bf16};
  x.data = guarded_alloc(operand_bytes(x), side);
  return x;
}

static inline void operand_set(operand x, size_t index, float value) {
  if (x.bf16) ((uint16_t*)x.data)[index] = bf16_from_float(value);
  else ((float*)x.data)[index] = value;
}

static inline float operand_get(operand x, size_t index) {
  if (!x.bf16) return ((float*)x.data)[index];
  const uint32_t bits = (uint32_t)((uint16_t*)x.data)[index] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline bool transposed(char trans) { return trans == 'T' || trans == 't'; }

/* Where element (i, j) of a logical rows x columns matrix is stored. */
static inline size_t stored_at(char trans, size_t rows, size_t columns, size_t i, size_t j) {
  return transposed(trans) ? j * rows + i : i * columns + j;
}

static inline void product_free(product* p) {
  libxsmm_spmdm_destroy(&p->handle);
  operand_free(p->a);
  operand_free(p->b);
  operand_free(p->c);
}

typedef enum { CREATE, COMPUTE } phase;

static inline int block_count(const product* p, phase phase) {
  return phase == CREATE ? libxsmm_spmdm_get_num_createSparseSlice_blocks(&p->handle)
                         : libxsmm_spmdm_get_num_compute_blocks(&p->handle);
}

static inline void run_block(const product* p, phase phase, int block, int tid, int threads) {
  const libxsmm_spmdm_handle* h = &p->handle;
  if (phase == CREATE && p->a.bf16) {
    libxsmm_spmdm_createSparseSlice_bfloat16_thread(h, p->transa, p->a.data, p->slices, block, tid, threads);
  } else if (phase == CREATE) {
    libxsmm_spmdm_createSparseSlice_fp32_thread(h, p->transa, p->a.data, p->slices, block, tid, threads);
  } else if (p->b.bf16) {
    libxsmm_spmdm_compute_bfloat16_thread(h, p->transa, p->transb, (const libxsmm_bfloat16*)p->alpha, p->slices,
                                          p->b.data, p->transc, (const libxsmm_bfloat16*)p->beta, p->c.data, block, tid,
                                          threads);
  } else {
    libxsmm_spmdm_compute_fp32_thread(h, p->transa, p->transb, (const float*)p->alpha, p->slices, p->b.data, p->transc,
                                      (const float*)p->beta, p->c.data, block, tid, threads);
  }
}

typedef struct {
  const product* product;
  phase phase;
  int threads;
  bool falling;
  int tids_taken, blocks_taken;
} team;

static inline void* work(void* argument) {
  team* t = argument;
  const int tid = __sync_fetch_and_add(&t->tids_taken, 1), count = block_count(t->product, t->phase);
  for (int taken; (taken = __sync_fetch_and_add(&t->blocks_taken, 1)) < count;)
    run_block(t->product, t->phase, t->falling ? count - 1 - taken : taken, tid, t->threads);
  return NULL;
}

/* Runs every block of a phase on `threads` threads, the caller among them. */
static inline void run_phase(const product* p, phase phase, int threads, bool falling) {
  team t = {p, phase, threads, falling, 0, 0};
  pthread_t helpers[threads];
  for (int i = 1; i < threads; i++) CHECK(pthread_create(&helpers[i], NULL, work, &t) == 0);
  work(&t);
  for (int i = 1; i < threads; i++) CHECK(pthread_join(helpers[i], NULL) == 0);
}

static inline int slice_rows(const product* p, int s) {
  const int rows_left = p->handle.m - s % p->handle.mb * p->handle.bm;
  return rows_left < p->handle.bm ? rows_left : p->handle.bm;
}

static inline size_t slice_entries(const product* p, int s) { return p->slices[s].rowidx[slice_rows(p, s)]; }

static inline size_t count_non_zeros(const product* p) {
  size_t count = 0;
  for (int s = 0; s < block_count(p, CREATE); s++) count += slice_entries(p, s);
  return count;
}

#endif
