/* The faults of libxsmm 1.17, numbered as in docs/libxsmm.md. Those that are bad arguments, 11 and 13, are in
 * arguments.c. */
#include "reference.h"

#include <limits.h>

enum { MIB = 1 << 20 };

/* 1 and 2. The second shape fills a slice of the largest size that 16-bit indices allow. */
static void dense_slices_are_whole(void) {
  check_product(prepare(&(recipe){.m = 512, .n = 9, .k = 128, .percent_non_zero = 100}), 0);
  check_product(prepare(&(recipe){.m = 33, .n = 2, .k = 9000, .percent_non_zero = 100}), 0);
}

/* 3 and 7. B ends at an inaccessible page. */
static void bf16_reads_only_b(void) {
  for (int k = 127; k <= 130; k++)
    check_product(prepare(&(recipe){.m = 5, .n = 100, .k = k, .percent_non_zero = 50, .bf16 = true}), 0);
}

/* 4 */
static void bf16_beta_is_a_small_whole_number_or_a_bf16(void) {
  const libxsmm_bfloat16 bits[] = {0x0000, 0x0001, 0x007F, 0x3F80, 0x3F00, 0xC040, 0x8000};
  const float meaning[] = {0, 1, 127, 1, 0.5f, -3, 0};
  for (size_t i = 0; i < sizeof bits / sizeof *bits; i++) {
    const recipe r = {.m = 9, .n = 21, .k = 40, .percent_non_zero = 30, .bf16 = true, .beta.bf16 = bits[i]};
    check_product(prepare(&r), meaning[i]);
  }
}

/* 5. Row i has its NaN in column i, so that every vector lane and the tail see one. */
static void nan_in_a_reaches_c(void) {
  for (int form = 0; form < 4; form++) {
    const recipe r = {.m = 71, .n = 3, .k = 70, .percent_non_zero = 10, .bf16 = form & 1, .transa = "NT"[form / 2]};
    product p = prepare(&r);
    for (int i = 0; i < r.k; i++) operand_set(p.a, stored_at(r.transa, r.m, r.k, i, i), NAN);
    check_product(p, 0);
  }
}

/* 6 */
static void transposed_c_is_scaled_throughout(void) {
  const recipe r = {.m = 64, .n = 96, .k = 20, .percent_non_zero = 20, .transc = 'T', .beta.f32 = 2.5f};
  check_product(prepare(&r), 2.5f);
}

/* 8. Only the last slice is made, so that few pages of A are touched. */
static void offsets_into_a_pass_32_bits(void) {
  const int m = 66000, k = 33001;
  if (too_large((double)m * k)) return;
  for (int form = 0; form < 4; form++) {
    product p = {.a = operand_alloc((size_t)m * k, form & 1, GUARD_AFTER), .transa = "NT"[form / 2]};
    operand_set(p.a, p.a.count - 1, 3);
    libxsmm_spmdm_init(m, 1, k, 1, &p.handle, &p.slices);
    const int last = block_count(&p, CREATE) - 1;
    CHECK(last >= 0);
    run_block(&p, CREATE, last, 0, 1);
    check_slice(&p, last);
    libxsmm_spmdm_destroy(&p.handle);
    operand_free(p.a);
  }
}

/* 9, 10 and 12 */
static void any_thread_count_and_tid_work(void) {
  const int counts[] = {INT_MIN, 0, 1, INT_MAX}, tids[] = {-1, 0, 5, INT_MAX - 1};
  for (int i = 0; i < 16; i++) {
    const recipe r = {.m = 40, .n = 50, .k = 60, .percent_non_zero = 20, .max_threads = counts[i / 4], .transb = 'T'};
    product p = prepare(&r);
    run_phase(&p, CREATE, 1, false);
    for (int block = 0; block < block_count(&p, COMPUTE); block++) run_block(&p, COMPUTE, block, tids[i % 4], 1);
    check_result(&p, 0);
    product_free(&p);
  }
}

/* 10 and 14. The original commits 6 bytes for each element of A, and 60 KiB for each thread. */
static void memory_follows_the_non_zeros(int size) {
  const recipe r = {.m = size, .n = 1, .k = size, .percent_non_zero = 1};
  if (too_large((double)size * size)) return;
  product p = prepare(&r), second = p;
  run_phase(&p, CREATE, 1, false); /* Pages the code in. */
  const int64_t before = process_memory().resident;
  libxsmm_spmdm_init(r.m, r.n, r.k, INT_MAX, &second.handle, &second.slices);
  run_phase(&second, CREATE, 1, false);
  const int64_t growth = process_memory().resident - before;
  CHECK_MSG(growth < MIB + (int64_t)p.a.count / 2, "%d x %d made %" PRId64 " bytes resident", size, size, growth);
  CHECK(count_non_zeros(&second) == count_non_zeros(&p));
  libxsmm_spmdm_destroy(&second.handle);
  product_free(&p);
}

/* 15. The first cycles let the allocator and the scratch settle. */
static void cycles_leak_nothing(void) {
  const recipe r = {.m = 512, .n = 8, .k = 512, .percent_non_zero = 50};
  if (too_large((double)r.m * r.n * r.k)) return;
  product p = prepare(&r);
  memory_use settled = {0, 0};
  for (int cycle = 0; cycle < 60; cycle++) {
    if (cycle == 10) settled = process_memory();
    run_phase(&p, CREATE, 1, false);
    run_phase(&p, COMPUTE, 1, false);
    libxsmm_spmdm_destroy(&p.handle);
    libxsmm_spmdm_init(r.m, r.n, r.k, 1, &p.handle, &p.slices);
  }
  CHECK(process_memory().resident < settled.resident + MIB && process_memory().mapped < settled.mapped + MIB);
  product_free(&p);
}

/* 16 */
static void slice_arrays_are_aligned(void) {
  for (int m = 1; m <= 70; m++) {
    const recipe r = {.m = m, .n = 1, .k = m % 2 ? 4097 : 3, .percent_non_zero = 5};
    product p = prepare(&r);
    run_phase(&p, CREATE, 1, false);
    for (const libxsmm_CSR_sparseslice* s = p.slices; s < p.slices + block_count(&p, CREATE); s++)
      CHECK((uintptr_t)s->values % 4 == 0 && (uintptr_t)s->rowidx % 2 == 0 && (uintptr_t)s->colidx % 2 == 0);
    product_free(&p);
  }
}

int main(void) {
  dense_slices_are_whole();
  bf16_reads_only_b();
  bf16_beta_is_a_small_whole_number_or_a_bf16();
  nan_in_a_reaches_c();
  transposed_c_is_scaled_throughout();
  offsets_into_a_pass_32_bits();
  any_thread_count_and_tid_work();
  memory_follows_the_non_zeros(1);
  memory_follows_the_non_zeros(4096);
  cycles_leak_nothing();
  slice_arrays_are_aligned();
  return 0;
}
