/* What users may do with the public handle and slices. */
#include "reference.h"

#include <stddef.h>

static const recipe usual = {.m = 70, .n = 19, .k = 300, .percent_non_zero = 25};

/* Objects compiled against libxsmm 1.17's header for a 64-bit target have these built in. */
static void layouts_are_the_originals(void) {
#define AT(member, offset) (offsetof(libxsmm_spmdm_handle, member) == offset)
  CHECK(AT(m, 0) && AT(n, 4) && AT(k, 8) && AT(bm, 12) && AT(bn, 16) && AT(bk, 20));
  CHECK(AT(mb, 24) && AT(nb, 28) && AT(kb, 32) && AT(datatype, 36) && AT(base_ptr_scratch_A, 40));
  CHECK(AT(base_ptr_scratch_B_scratch_C, 48) && AT(memory_for_scratch_per_thread, 56));
  CHECK(sizeof(libxsmm_spmdm_handle) == 64 && sizeof(libxsmm_CSR_sparseslice) == 24);
  CHECK(offsetof(libxsmm_CSR_sparseslice, colidx) == 8 && offsetof(libxsmm_CSR_sparseslice, values) == 16);
  CHECK(sizeof(libxsmm_spmdm_datatype) == 4 && sizeof(libxsmm_bfloat16) == 2);
  CHECK(LIBXSMM_SPMDM_DATATYPE_F32 == 0 && LIBXSMM_SPMDM_DATATYPE_BFLOAT16 == 1);
}

static void fields_describe_the_blocks(void) {
  const int sizes[] = {0, 1, 17, 128, 1000, 4096, 9001};
  for (int i = 0; i < 7 * 7 * 7; i++) {
    const int m = sizes[i % 7], n = sizes[i / 7 % 7], k = sizes[i / 49];
    product p;
    memset(&p, 0x55, sizeof p);
    libxsmm_spmdm_init(m, n, k, 1 + i % 5, &p.handle, &p.slices);
    const libxsmm_spmdm_handle h = p.handle;
    CHECK(h.m == m && h.n == n && h.k == k && h.bm > 0 && h.bn > 0 && h.bk > 0 && (int64_t)h.bm * h.bk <= 65535);
    CHECK(h.mb == (m + h.bm - 1) / h.bm && h.nb == (n + h.bn - 1) / h.bn && h.kb == (k + h.bk - 1) / h.bk);
    CHECK(block_count(&p, CREATE) == h.mb * h.kb && (block_count(&p, COMPUTE) > 0) == (m > 0 && n > 0));
    libxsmm_spmdm_destroy(&p.handle);
  }
}

static void* guarded_copy(const void* data, size_t bytes) {
  return memcpy(guarded_alloc(bytes, GUARD_AFTER), data, bytes);
}

static void a_handle_can_move_and_outlives_a(void) {
  product old = prepare(&usual), moved;
  run_phase(&old, CREATE, 1, false);
  moved = old;
  memset(&old.handle, 0x55, sizeof old.handle);
  moved.a.data = guarded_copy(old.a.data, operand_bytes(old.a));
  operand_free(old.a);
  run_phase(&moved, COMPUTE, 1, false);
  check_result(&moved, 0);
  product_free(&moved);
}

static void destroy_can_be_repeated(void) {
  product p = prepare(&usual);
  libxsmm_spmdm_destroy(&p.handle);
  CHECK(!p.handle.base_ptr_scratch_A && !p.handle.base_ptr_scratch_B_scratch_C);
  product_free(&p);
  memset(&p.handle, 0, sizeof p.handle);
  libxsmm_spmdm_destroy(&p.handle);
}

static void edits_to_the_slices_are_seen(void) {
  product p = prepare(&usual);
  run_phase(&p, CREATE, 1, false);
  run_phase(&p, COMPUTE, 1, false);
  for (int s = 0; s < block_count(&p, CREATE); s++) {
    for (size_t entry = 0; entry < slice_entries(&p, s); entry++) p.slices[s].values[entry] *= -2;
  }
  for (size_t at = 0; at < p.a.count; at++) operand_set(p.a, at, operand_get(p.a, at) * -2);
  run_phase(&p, COMPUTE, 1, false);
  check_result(&p, 0);
  product_free(&p);
}

/* The arrays have no room to spare, and the handle has never made a slice. */
static void the_callers_own_slices_are_used(int n) {
  recipe r = usual;
  r.n = n;
  product maker = prepare(&r), p = prepare(&r);
  run_phase(&maker, CREATE, 1, false);
  const int count = block_count(&p, CREATE);
  libxsmm_CSR_sparseslice own[count];
  for (int s = 0; s < count; s++) {
    own[s].rowidx = guarded_copy(maker.slices[s].rowidx, (slice_rows(&maker, s) + 1) * sizeof(uint16_t));
    own[s].colidx = guarded_copy(maker.slices[s].colidx, slice_entries(&maker, s) * sizeof(uint16_t));
    own[s].values = guarded_copy(maker.slices[s].values, slice_entries(&maker, s) * sizeof(float));
  }
  product_free(&maker);
  p.slices = own;
  run_phase(&p, COMPUTE, 1, false);
  check_result(&p, 0);
  product_free(&p);
}

int main(void) {
  layouts_are_the_originals();
  fields_describe_the_blocks();
  a_handle_can_move_and_outlives_a();
  destroy_can_be_repeated();
  edits_to_the_slices_are_seen();
  the_callers_own_slices_are_used(1);
  the_callers_own_slices_are_used(50);
  return 0;
}
