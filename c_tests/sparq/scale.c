/* A thread's working memory stays under 4 MiB whatever the shape, and offsets pass 2^31 elements. */
#include "heap.h"
#include "pool.h"
#include "problems.h"
#include "reference.h"

/* Each fills some buffer of some path to its limit. */
static const problem odd[] = {
    {GEMM, FLOATS, SIZES(500, 520, 520), .transposed = {true}},
    {GEMM, FLOATS, SIZES(7000, 9, 530)},
    {GEMM, FLOATS, SIZES(8, 9000, 70), .transposed = {false, true, true}},
    {GEMM, TYPES(BF16, BF16, BF16), SIZES(8, 5, 200000), .transposed = {true}},
    {GEMM, TYPES(BF16, BF16, BF16), SIZES(1000000, 2, 1)},
    {SPMDM, FLOATS, SIZES(70, 9000, 300), .percent_zeros = 97},
    {SPMDM, FLOATS, SIZES(1, 20, 140000), .transposed = {false, true}, .percent_zeros = 50},
    {META, TYPES(U8, U8, U8), SIZES(9, 20000, 20), .weight_zero_point = 1000},
    {EIGHT_BIT, TYPES(U8, U8, F32), SIZES(8, 9, 140000), .transposed = {true}, .weight_zero_point = 7},
    {CSC, TYPES(U8, I8, I32), SIZES(70, 10, 65536), .percent_zeros = 70},
    {CSC, TYPES(U8, I8, I32), SIZES(40, 70000, 8), .percent_zeros = 50},
    {CSC_CONV, TYPES(U8, I8, I32), SIZES(8, 12, 3640), SQUARE(8, 3), .percent_zeros = 10},
    {LINEAR, FLOATS, SIZES(40, 9, 140000), SPARSE},
    {LINEAR, TYPES(I8, U8, I32), SIZES(1, 9, 140000), SPARSE, .per_channel = true},
    {LINEAR, TYPES(U8, I8, F32), SIZES(40, 20, 70000), .per_channel = true},
    {LINEAR, TYPES(U8, U8, I8), SIZES(7000, 9, 20), .weight_zero_point = 70000},
    {CONV, FLOATS, SIZES(300000, 2, 1), .kernel = {1, 9}, .padding = {0, 5000, 0, 5000}},
    {CONV, TYPES(U8, I8, U8), SIZES(3, 5, 2), .height = 40000, .kernel = {30, 2}, .dilation = {50, 1}, SPARSE},
    {CONV_ONCE, TYPES(I8, U8, U8), SIZES(22, 520, 120), SQUARE(22, 3), NHWC, .weight_zero_point = 300},
    {CONV_ONCE, FLOATS, SIZES(34, 350, 50), .height = 34, .kernel = {32, 32}, .groups = 50},
    {CONV_ONCE, FLOATS, SIZES(34, 350, 50), .height = 34, .kernel = {32, 32}, .groups = 50, NHWC},
    {CONV_ONCE, FLOATS, SIZES(60, 3, 1), .height = 60, .kernel = {40, 40}, .groups = 1},
};

/* Only the lines and pixels in use are ever touched, so these cost a few pages. Steps stay below 2^31, which gemmlowp
 * demands, and their multiples pass 2^32. */
#define FAR .gap = 220000000
#define VAST .height = 70000, .kernel = {3, 3}, .stride = {9000, 9000}
static const problem far[] = {
    {GEMM, FLOATS, SIZES(21, 22, 23), FAR},
    {GEMM, FLOATS, SIZES(2, 22, 23), FAR, .batch = 11, .transposed = {false, true}},
    {GEMM, TYPES(BF16, BF16, BF16), SIZES(21, 22, 23), FAR, .transposed = {true, true, true}},
    {META_SINGLE, TYPES(U8, U8, I32), SIZES(21, 22, 23), FAR},
    {EIGHT_BIT, TYPES(U8, U8, U8), SIZES(21, 22, 23), FAR, .transposed = {true}, .weight_zero_point = 9},
    {EIGHT_BIT, TYPES(U8, U8, F32), SIZES(2, 22, 70), FAR},
    {CSC, TYPES(U8, I8, I32), SIZES(21, 40, 60), FAR, .percent_zeros = 50},
    {CSC, TYPES(U8, I8, I32), SIZES(21, 4, 6), FAR, .percent_zeros = 90},
    {CSC_CONV, TYPES(U8, I8, I32), SIZES(70000, 20, 2), VAST},
    {CSC_CONV, TYPES(U8, I8, I32), SIZES(70000, 1, 2), VAST, FAR, .percent_zeros = 80},
    {LINEAR, FLOATS, SIZES(21, 22, 23), FAR},
    {LINEAR, TYPES(U8, I8, U8), SIZES(21, 22, 23), FAR, SPARSE},
    {CONV, TYPES(U8, I8, U8), SIZES(70000, 5, 2), VAST, SPARSE},
    {CONV, FLOATS, SIZES(70000, 5, 2), VAST, NHWC},
    {CONV_ONCE, FLOATS, SIZES(3000, 2, 2), .height = 800000, .kernel = {3, 3}, .stride = {99999, 50}, .groups = 2},
    {CONV_ONCE, TYPES(I8, I8, I8), SIZES(70000, 2, 2), VAST, .groups = 2, NHWC},
};

typedef struct {
  const job* job;
  prepared operator;
} prepared_job;

static void call_alone(void* data, int64_t unused) {
  (void)unused;
  const prepared_job* p = data;
  CHECK_OK(p->job, call(p->job, &p->operator, NULL, p->job->output.data));
}

static void check_working_memory(const job* j) {
  prepared_job p = {.job = j};
  CHECK_OK(j, prepare(j, 1, &p.operator));
  watch_heap(NEVER);
  on_new_threads(NULL, 1, call_alone, &p);
  const size_t bytes = stop_watching().requested_bytes;
  CHECK_MSG(bytes < 4 << 20, "%s: asked for %zu bytes", j->name, bytes);
  check_output(j);
  release(&p.operator);
}

static int count_mappings(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  CHECK(maps);
  int count = 0;
  for (int c; (c = getc(maps)) != EOF;) count += c == '\n';
  fclose(maps);
  return count;
}

/* Linux allows 65,530 mappings, and a model may have more experts. So layers must merge as plain mappings do. */
static void check_mappings_merge(void) {
  enum { LAYERS = 24, SIDE = 2048, BYTES = SIDE * SIDE / 32 * 18 };
  const sparq_layer layer = {
      .struct_size = sizeof layer, .weight_type = SPARQ_Q4_0, .weights = guarded_alloc(BYTES, GUARD_AFTER)};
  sparq_linear* layers[LAYERS];
  const int before = count_mappings();
  for (int i = 0; i < LAYERS; i++) CHECK(sparq_linear_create(&layer, SIDE, SIDE, &layers[i]) == SPARQ_OK);
  const int between = count_mappings();
  for (int i = 0; i < LAYERS; i++)
    CHECK(mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  CHECK_MSG(between - before < count_mappings() - between + LAYERS / 2, "%d more mappings", between - before);
  for (int i = 0; i < LAYERS; i++) sparq_linear_destroy(layers[i]);
}

int main(void) {
  FOR_EACH_JOB(j, odd, check_working_memory(&j));
  if (is_emulated()) return 0; /* An emulator keeps a table of all mapped pages. */
  check_mappings_merge();
  FOR_EACH_JOB(j, far, CHECK(j.input.bytes + j.output.bytes + j.weights.bytes > UINT32_MAX); check_working_memory(&j));
  return 0;
}
