/* sparq_gemm_f32 takes a short cut, with its own checks, when m, n and k are at most 64, B and C are row-major, alpha is
 * 1 and beta is 0. These products lie on both sides of each of its conditions, against inaccessible pages. */
#include "pool.h"
#include "refusal.h"

/* A batch of matrices of small integers, whose sums are exact in any order. */
typedef struct {
  char* data;
  size_t bytes;
  sparq_major major;
  int64_t stride, batch_stride;
} matrices;

typedef struct {
  int64_t batch, m, n, k;
  float alpha, beta;
  matrices a, b, c;
} product;

static char* element(const matrices* x, int64_t item, int64_t row, int64_t column) {
  const int64_t within = x->major == SPARQ_ROW_MAJOR ? row * x->stride + column : column * x->stride + row;
  return x->data + sizeof(float) * (item * x->batch_stride + within);
}

static float value(const matrices* x, int64_t item, int64_t row, int64_t column) {
  float result;
  memcpy(&result, element(x, item, row, column), sizeof result);
  return result;
}

#define FOR_EACH(batch, rows, columns)         \
  for (int64_t item = 0; item < batch; item++) \
    for (int64_t i = 0; i < rows; i++)         \
      for (int64_t j = 0; j < columns; j++)

static bool one_in(uint64_t* state, int count) { return uniform(state, 1, count) == 1; }

/* With a batch of 1, the batch stride is 0. Gaps hold a huge float, which spoils any sum that it enters. */
static matrices draw_matrices(uint64_t* state, int64_t batch, int64_t rows, int64_t columns, sparq_major major) {
  const int64_t lines = major == SPARQ_ROW_MAJOR ? rows : columns, length = rows + columns - lines;
  matrices x = {.major = major, .stride = length + (one_in(state, 2) ? uniform(state, 1, 20) : 0)};
  const int64_t extent = (lines - 1) * x.stride + length;
  if (batch > 1) x.batch_stride = (one_in(state, 4) ? extent : lines * x.stride) + uniform(state, 0, 1);
  const bool misaligned = one_in(state, 4);
  x.bytes = sizeof(float) * ((batch - 1) * x.batch_stride + extent) + misaligned;
  x.data = guarded_alloc(x.bytes, one_in(state, 3) ? GUARD_BEFORE : GUARD_AFTER);
  memset(x.data, UNWRITTEN, x.bytes);
  FOR_EACH(batch, rows, columns) memcpy(element(&x, item, i, j), &(float){uniform(state, -8, 8)}, sizeof(float));
  return x;
}

static product draw_product(uint64_t* state, int64_t m, int64_t n, int64_t k) {
  product p = {.batch = one_in(state, 2) ? uniform(state, 2, 3) : 1, .m = m, .n = n, .k = k};
  p.alpha = one_in(state, 20) ? 2 : 1;
  p.beta = one_in(state, 20);
  p.a = draw_matrices(state, one_in(state, 4) ? 1 : p.batch, m, k, one_in(state, 2));
  p.b = draw_matrices(state, one_in(state, 4) ? 1 : p.batch, k, n, one_in(state, 20));
  p.c = draw_matrices(state, p.batch, m, n, one_in(state, 20));
  return p;
}

static void check_product(product p, sparq_context* context) {
  float *expected = malloc(sizeof(float) * p.batch * p.m * p.n), *next = expected;
  FOR_EACH(p.batch, p.m, p.n) {
    float sum = 0;
    for (int64_t step = 0; step < p.k; step++) sum += value(&p.a, item, i, step) * value(&p.b, item, step, j);
    *next++ = p.alpha * sum + p.beta * value(&p.c, item, i, j);
  }
#define OPERAND(x) (void*)x.data, x.major, x.stride, x.batch_stride
  CHECK_MSG(sparq_gemm_f32(context, p.batch, p.m, p.n, p.k, p.alpha, OPERAND(p.a), OPERAND(p.b), p.beta,
                           OPERAND(p.c)) == SPARQ_OK,
            "%s", sparq_last_error());
  next = expected;
  FOR_EACH(p.batch, p.m, p.n) {
    CHECK_MSG(value(&p.c, item, i, j) == *next++, "%d x %d x %d: item %d is wrong at (%d, %d)", (int)p.m, (int)p.n,
              (int)p.k, (int)item, (int)i, (int)j);
    memset(element(&p.c, item, i, j), UNWRITTEN, sizeof(float));
  }
  CHECK_MSG(is_unwritten(p.c.data, p.c.bytes), "%d x %d x %d: a gap was written", (int)p.m, (int)p.n, (int)p.k);
  free(expected);
  guarded_free(p.a.data, p.a.bytes);
  guarded_free(p.b.data, p.b.bytes);
  guarded_free(p.c.data, p.c.bytes);
}

int main(void) {
  sparq_context* contexts[] = {NULL, make_context(3, on_new_threads, NULL)};
  const int64_t depths[] = {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 63, 64, 65};
  uint64_t state = 1;
  const int sampling = is_emulated() ? 20 : 1;
  /* Every pair of sizes, since each remainder of rows and of columns has a tile of its own. */
  for (int64_t m = 1; m <= 65; m++) {
    for (int64_t n = 1; n <= 65; n++) {
      if (!one_in(&state, sampling)) continue;
      const int64_t k = depths[uniform(&state, 0, sizeof depths / sizeof *depths - 1)];
      const product p = draw_product(&state, m, n, k);
      check_product(p, contexts[one_in(&state, 2)]);
    }
  }
  sparq_context_destroy(contexts[1]);
  return 0;
}
