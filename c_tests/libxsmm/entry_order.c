/* A caller may edit the slices or pass its own, and the original takes a row's entries in any order. */
#include "reference.h"

typedef enum { REVERSED, SHUFFLED, ENDS_SWAPPED, LAST_ROW_REVERSED, ORDERS } order;

static void swap_entries(const libxsmm_CSR_sparseslice* slice, int x, int y) {
  const uint16_t column = slice->colidx[x];
  const float value = slice->values[x];
  slice->colidx[x] = slice->colidx[y], slice->values[x] = slice->values[y];
  slice->colidx[y] = column, slice->values[y] = value;
}

static void reorder(const product* p, int s, order order) {
  const libxsmm_CSR_sparseslice* slice = &p->slices[s];
  const int rows = slice_rows(p, s);
  uint64_t random = 1;
  for (int i = order == LAST_ROW_REVERSED ? rows - 1 : 0; i < rows; i++) {
    for (int first = slice->rowidx[i], last = slice->rowidx[i + 1] - 1; first < last; first++) {
      swap_entries(slice, first, order == SHUFFLED ? (int)uniform(&random, first, last) : last--);
      if (order == ENDS_SWAPPED) break;
    }
  }
}

int main(void) {
  const recipe recipes[] = {
      {.m = 64, .n = 128, .k = 512, .percent_non_zero = 30},
      {.m = 9, .n = 70, .k = 1500, .percent_non_zero = 90, .transb = 'T', .transc = 'T', .beta.f32 = 2},
      {.m = 40, .n = 33, .k = 700, .percent_non_zero = 20, .bf16 = true},
      {.m = 100, .n = 100, .k = 3000, .percent_non_zero = 2},
      {.m = 50, .n = 1, .k = 900, .percent_non_zero = 30},
      {.m = 50, .n = 3, .k = 900, .percent_non_zero = 30},
  };
  for (const recipe* r = recipes; r < recipes + sizeof recipes / sizeof *recipes; r++) {
    for (order order = 0; order < ORDERS && !too_large((double)r->m * r->n * r->k); order++) {
      product p = prepare(r);
      run_phase(&p, CREATE, 1, false);
      for (int s = 0; s < block_count(&p, CREATE); s++) reorder(&p, s, order);
      run_phase(&p, COMPUTE, 1, false);
      check_result(&p, r->beta.f32);
      product_free(&p);
    }
  }
  return 0;
}
