/* The calls recorded from libxsmm 1.17. The head of libxsmm-spmdm.tsv describes each step. */
#include "product.h"

/* Whether the element of A at row i, column p, whose first draw was `u`, is non-zero. */
static bool kept(const char* pattern, int64_t density, int64_t u, int i, int p) {
  if (strcmp(pattern, "skew") == 0) return u < density || i % 17 == 0;
  if (u >= density) return false;
  if (strcmp(pattern, "rows") == 0) return i % 3 == 1;
  if (strcmp(pattern, "cols") == 0) return p % 5 == 0;
  return strcmp(pattern, "band") != 0 || abs(i - p) <= 8;
}

static void sprinkle(operand x, float value, uint64_t* random) {
  for (int i = 0; i < 3; i++) operand_set(x, uniform(random, 0, x.count - 1), value);
}

static void fill_a(const product* p, const tsv* row, uint64_t* random) {
  const char* pattern = tsv_text(row, "pattern");
  const int64_t density = tsv_int(row, "density"), most = tsv_int(row, "amax");
  const float scale = tsv_is(row, "special", "tiny") ? 0x1p-133f : 1;
  const float zero = tsv_is(row, "special", "negzero") ? -0.0f : 0;
  const int m = p->handle.m, k = p->handle.k;
  for (size_t at = 0; at < p->a.count; at++) {
    const int i = transposed(p->transa) ? at % m : at / k, column = transposed(p->transa) ? at / m : at % k;
    const int64_t u = uniform(random, 0, 999), v = uniform(random, 1, 2 * most);
    operand_set(p->a, at, kept(pattern, density, u, i, column) ? (v <= most ? v : most - v) * scale : zero);
  }
  if (tsv_is(row, "special", "a_nan")) sprinkle(p->a, NAN, random);
  if (tsv_is(row, "special", "a_inf")) sprinkle(p->a, INFINITY, random);
}

static void fill_b_and_c(const product* p, const tsv* row, uint64_t* random) {
  const int64_t most = tsv_int(row, "bmax");
  for (size_t at = 0; at < p->b.count; at++) operand_set(p->b, at, uniform(random, -most, most));
  if (tsv_is(row, "special", "b_nan")) sprinkle(p->b, NAN, random);
  if (tsv_is(row, "special", "b_inf")) sprinkle(p->b, INFINITY, random);

  const bool unread = p->b.bf16 ? (p->beta->bf16 & 0x7FFF) == 0 : p->beta->f32 == 0;
  for (size_t at = 0; at < p->c.count; at++) {
    const float value = uniform(random, -100, 100);
    operand_set(p->c, at, unread ? NAN : value);
  }
}

static scalar read_scalar(const tsv* row, const char* column) {
  if (tsv_is(row, "btype", "bf16")) return (scalar){.bf16 = tsv_hex(row, column)};
  return (scalar){.f32 = tsv_double(row, column)};
}

/* B gets none of the slack that the original needs. */
static uint64_t run_row(const tsv* row, guard_side side) {
  const size_t m = tsv_int(row, "m"), n = tsv_int(row, "n"), k = tsv_int(row, "k");
  const scalar alpha = read_scalar(row, "alpha"), beta = read_scalar(row, "beta");
  product p = {.a = operand_alloc(m * k, tsv_is(row, "atype", "bf16"), side),
               .b = operand_alloc(k * n, tsv_is(row, "btype", "bf16"), side),
               .c = operand_alloc(m * n, false, side),
               .transa = *tsv_text(row, "transa"),
               .transb = *tsv_text(row, "transb"),
               .transc = *tsv_text(row, "transc"),
               .alpha = tsv_is(row, "alpha", "null") ? NULL : &alpha,
               .beta = &beta};
  libxsmm_spmdm_init(m, n, k, tsv_int(row, "max_threads"), &p.handle, &p.slices);

  const int threads = tsv_int(row, "threads"), passes = tsv_is(row, "again", "no") ? 1 : 2;
  const bool falling = tsv_is(row, "order", "down");
  uint64_t random = tsv_int(row, "seed"), digest = DIGEST_START;
  for (int pass = 0; pass < passes; pass++) {
    if (pass == 0 || tsv_is(row, "again", "ab")) {
      fill_a(&p, row, &random);
      run_phase(&p, CREATE, threads, falling);
    }
    fill_b_and_c(&p, row, &random);
    run_phase(&p, COMPUTE, threads, falling);
    digest = digest_floats(digest, p.c.data, p.c.count);
  }
  product_free(&p);
  return digest;
}

int main(void) {
  tsv row;
  for (tsv_open(&row, "libxsmm-spmdm.tsv"); tsv_next(&row);) {
    if (too_large(tsv_double(&row, "m") * tsv_double(&row, "n") * tsv_double(&row, "k"))) continue;
    tsv_check_digest(&row, run_row(&row, GUARD_AFTER));
    tsv_check_digest(&row, run_row(&row, GUARD_BEFORE));
  }
  return 0;
}
