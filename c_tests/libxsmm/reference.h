/* Products of small whole numbers, and plain loops that check their slices and results exactly. */
#ifndef SPARQ_TEST_REFERENCE_H
#define SPARQ_TEST_REFERENCE_H

#include "product.h"

/* Omitted members mean f32, no transpose, beta 0 and max_threads 0. */
typedef struct {
  int m, n, k, percent_non_zero, max_threads;
  bool bf16;
  char transa, transb, transc;
  scalar beta;
} recipe;

static inline float initial_c(size_t at) { return (float)(at % 13) - 20; }

/* An initialised handle and filled operands. The product borrows the recipe's beta. */
static inline product prepare(const recipe* r) {
  product p = {.a = operand_alloc((size_t)r->m * r->k, r->bf16, GUARD_AFTER),
               .b = operand_alloc((size_t)r->k * r->n, r->bf16, GUARD_AFTER),
               .c = operand_alloc((size_t)r->m * r->n, false, GUARD_AFTER),
               .transa = r->transa,
               .transb = r->transb,
               .transc = r->transc,
               .beta = &r->beta};
  uint64_t random = 1;
  for (size_t at = 0; at < p.a.count; at++)
    operand_set(p.a, at, uniform(&random, 0, 99) < r->percent_non_zero ? uniform(&random, 1, 7) : 0);
  for (size_t at = 0; at < p.b.count; at++) operand_set(p.b, at, uniform(&random, -7, 7));
  for (size_t at = 0; at < p.c.count; at++) operand_set(p.c, at, initial_c(at));
  libxsmm_spmdm_init(r->m, r->n, r->k, r->max_threads, &p.handle, &p.slices);
  return p;
}

static inline float element_of_a(const product* p, size_t i, size_t column) {
  return operand_get(p->a, stored_at(p->transa, p->handle.m, p->handle.k, i, column));
}

static inline bool same(float x, float y) { return x == y || (isnan(x) && isnan(y)); }

/* Slice `s` must hold exactly the non-zeros of its part of A. */
static inline void check_slice(const product* p, int s) {
  const libxsmm_spmdm_handle* h = &p->handle;
  const libxsmm_CSR_sparseslice* slice = &p->slices[s];
  const int top = s % h->mb * h->bm, left = s / h->mb * h->bk;
  int entry = 0;
  CHECK(slice->rowidx[0] == 0);
  for (int i = 0; i < slice_rows(p, s); i++) {
    for (int column = 0; column < h->bk && column < h->k - left; column++) {
      const float value = element_of_a(p, top + i, left + column);
      if (value == 0) continue;
      CHECK_MSG(slice->colidx[entry] == column && same(slice->values[entry], value), "slice %d, entry %d", s, entry);
      entry++;
    }
    CHECK_MSG(slice->rowidx[i + 1] == entry, "slice %d, row %d ends at %d, not %d", s, i, slice->rowidx[i + 1], entry);
  }
}

/* C must be A x B plus `beta` times its initial value. */
static inline void check_result(const product* p, float beta) {
  const int m = p->handle.m, n = p->handle.n, k = p->handle.k;
  for (int i = 0; i < m; i++) {
    for (int j = 0; j < n; j++) {
      const size_t at = stored_at(p->transc, m, n, i, j);
      float sum = beta * initial_c(at);
      for (int d = 0; d < k; d++) {
        const float a = element_of_a(p, i, d);
        if (a != 0) sum += a * operand_get(p->b, stored_at(p->transb, k, n, d, j));
      }
      const float got = operand_get(p->c, at);
      CHECK_MSG(same(got, sum), "%d x %d x %d: C[%d][%d] is %g, not %g", m, n, k, i, j, got, sum);
    }
  }
}

static inline void check_c_untouched(const product* p) {
  for (size_t at = 0; at < p->c.count; at++) CHECK(operand_get(p->c, at) == initial_c(at));
}

/* Runs both phases, checks each, and frees the product. */
static inline void check_product(product p, float beta) {
  CHECK((size_t)p.handle.m * p.handle.n == p.c.count);
  run_phase(&p, CREATE, 1, false);
  for (int s = 0; s < block_count(&p, CREATE); s++) check_slice(&p, s);
  run_phase(&p, COMPUTE, 1, false);
  check_result(&p, beta);
  product_free(&p);
}

#endif
