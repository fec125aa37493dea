/* One object file, compiled against libxsmm 1.17's own headers and linked once with each library.
 *   PROGRAM write > FILE     prints its results
 *   PROGRAM compare < FILE   checks them against the other program's
 * The inputs are fractions, so sums round; the cases stay clear of the original's faults. */
#include "../libxsmm/product.h"

#include <libxsmm.h>

static bool comparing;

static void exchange(double value, double tolerance, int form) {
  if (!comparing) {
    CHECK(fwrite(&value, sizeof value, 1, stdout) == 1);
    return;
  }
  double other;
  CHECK(fread(&other, sizeof other, 1, stdin) == 1);
  CHECK_MSG(fabs(value - other) <= tolerance, "form %d: %.9g here, %.9g there", form, value, other);
}

static operand random_operand(size_t count, size_t padding, bool bf16, double density) {
  const operand x = operand_alloc(count + padding, bf16, GUARD_AFTER);
  for (size_t at = 0; at < count; at++) operand_set(x, at, libxsmm_rng_f64() < density ? libxsmm_rng_f64() - 0.5 : 0);
  return x;
}

/* The bits of `form` choose the transposes, the type and beta. */
static void multiply(size_t m, size_t n, size_t k, double density, int form) {
  const bool bf16 = form & 8, accumulate = form & 16;
  const scalar alpha = bf16 ? (scalar){.bf16 = 1} : (scalar){.f32 = 1};
  const scalar beta = bf16 ? (scalar){.bf16 = accumulate} : (scalar){.f32 = accumulate};
  product p = {.a = random_operand(m * k, 0, bf16, density),
               .b = random_operand(k * n, 128 * n, bf16, 1), /* The original reads past a bf16 B. */
               .c = random_operand(m * n, 0, false, 1),
               .transa = form & 1 ? 'T' : 'N',
               .transb = form & 2 ? 'T' : 'N',
               .transc = form & 4 ? 'T' : 'N',
               .alpha = &alpha,
               .beta = &beta};
  /* Without AVX2, the original is wrong for a bf16 B that is not transposed. */
  if (bf16 && libxsmm_cpuid() < LIBXSMM_X86_AVX2) p.transb = 'T';
  libxsmm_spmdm_init(m, n, k, 2, &p.handle, &p.slices);
  run_phase(&p, CREATE, 2, false);
  run_phase(&p, COMPUTE, 2, false);
  exchange(count_non_zeros(&p), 0, form);
  for (size_t at = 0; at < p.c.count; at++) exchange(operand_get(p.c, at), 2e-5, form);
  product_free(&p);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  comparing = strcmp(argv[1], "compare") == 0;
  libxsmm_rng_set_seed(1);
  for (int form = 0; form < 32; form++) {
    multiply(300, 197, 515, 0.15, form);
    multiply(1000, 1, 1024, 0.05, form);
    multiply(33, 48, 127, 0.6, form);
  }
  CHECK(!comparing || getchar() == EOF);
  return 0;
}
