/* Runs a linear layer with an f32 output in every way that must give the same bits, on arrays that touch guard pages. */
#ifndef SPARQ_TEST_RUNS_H
#define SPARQ_TEST_RUNS_H

#include "pool.h"
#include "refusal.h"

#include <float.h>
#include <math.h>

#if defined(__SANITIZE_ADDRESS__) || !defined(__linux__)
static int requests_of_this_thread; /* The allocator cannot be replaced, so nothing is counted. */
#else
#include "heap.h"
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK_RUNS(...) CHECK_MSG((__VA_ARGS__) == SPARQ_OK, "%s: %s", case_name, sparq_last_error())
#define NAME_CASE(...) snprintf(case_name, sizeof case_name, __VA_ARGS__)

static char case_name[200];

static struct {
  void* start;
  size_t bytes;
} held[64];
static size_t held_count, cases_ended;

static inline void* hold_at(size_t bytes, guard_side side) {
  CHECK(held_count < COUNT(held));
  held[held_count].bytes = bytes;
  return held[held_count++].start = guarded_alloc(bytes, side);
}

/* Zeroed memory that lasts until `end_case`. */
static inline void* hold(size_t bytes) { return hold_at(bytes, GUARD_AFTER); }

static inline void end_case(void) {
  for (; held_count > 0; held_count--) guarded_free(held[held_count - 1].start, held[held_count - 1].bytes);
  cases_ended++;
}

/* A copy of some lines for sparq, with `gap` bytes between them. From case to case it ends at a guard page, starts at one
 * or is misaligned. Without `lines` it is all UNWRITTEN. */
static inline void* spread(const void* lines, int64_t count, size_t bytes, size_t gap) {
  const size_t total = count ? count * (bytes + gap) - gap : 0, turn = cases_ended % 5;
  char* copy = memset(hold_at(total + (turn == 4), turn == 3 ? GUARD_BEFORE : GUARD_AFTER), UNWRITTEN, total);
  for (int64_t i = 0; lines && i < count; i++) memcpy(copy + i * (bytes + gap), (const char*)lines + i * bytes, bytes);
  return copy;
}

static inline void* placed(const void* data, size_t bytes) { return spread(data, 1, bytes, 0); }

/* The lines without their gaps, which must be UNWRITTEN. */
static inline void* gather(const void* lines, int64_t count, size_t bytes, size_t gap) {
  char* copy = hold(count * bytes);
  for (int64_t i = 0; i < count; i++) {
    const char* line = (const char*)lines + i * (bytes + gap);
    memcpy(copy + i * bytes, line, bytes);
    CHECK_MSG(i == 0 || is_unwritten(line - gap, gap), "%s: the gap before row %d was written", case_name, (int)i);
  }
  return copy;
}

static inline float fraction(uint64_t* state) { return (float)((int32_t)next_draw(state) / 0x1p31); }

static inline float* fractions(uint64_t* state, int64_t count) {
  float* values = hold(count * sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = fraction(state);
  return values;
}

/* The kinds of row that `extreme_rows` makes, in turn. */
enum { ORDINARY, ZERO, CONSTANT, HAS_NAN, HUGE_ROW, HAS_INF, SUBNORMAL, HAS_MINUS_INF, NEGATIVE, OUTLIER, ROW_KINDS };

static inline bool is_spoiled(int64_t row) {
  return row % ROW_KINDS == HAS_NAN || row % ROW_KINDS == HAS_INF || row % ROW_KINDS == HAS_MINUS_INF;
}

static inline float* extreme_rows(uint64_t* state, int64_t rows, int64_t depth) {
  float* values = fractions(state, rows * depth);
  for (int64_t row = 0; row < rows; row++) {
    const int kind = row % ROW_KINDS;
    float* x = values + row * depth;
    for (int64_t i = 0; i < depth; i++) {
      if (kind == ZERO) x[i] *= 0;
      if (kind == CONSTANT) x[i] = row < ROW_KINDS ? 2.7f : -2.7f;
      if (kind == HUGE_ROW) x[i] *= FLT_MAX;
      if (kind == SUBNORMAL) x[i] *= row < ROW_KINDS ? 0x1p-127f : 0x1p-144f;
      if (kind == NEGATIVE) x[i] = -1 - fabsf(x[i]);
    }
    float* one = x + (row < ROW_KINDS ? depth - 1 : uniform(state, 0, depth - 1));
    if (is_spoiled(row))
      *one = kind == HAS_NAN ? (row < ROW_KINDS ? NAN : -NAN) : kind == HAS_INF ? INFINITY : -INFINITY;
    if (kind == OUTLIER) *one = 3000;
  }
  return values;
}

typedef struct {
  int64_t rows, outputs, depth;
  int64_t gap; /* Elements between the rows of each matrix. */
} sizes;

static inline bool is_too_large(sizes s) { return too_large(5.0 * s.rows * s.outputs * s.depth); }

/* The input, the residual and the result have no gaps. A warm call on this thread must allocate nothing. */
static inline const float* run_every_way(const sparq_linear* linear, sizes s, const void* input, size_t element_bytes,
                                         sparq_run_options options) {
  enum { COLD, WARM, COLD_POOL, WARM_POOL, NEW_THREADS, WORKERS, WAYS };
  sparq_context *pool = make_context(4, on_this_thread, NULL), *threads = make_context(3, on_new_threads, NULL),
                *workers = make_context(2, NULL, NULL), *contexts[WAYS] = {NULL, NULL, pool, pool, threads, workers};
  const size_t bytes = s.outputs * sizeof(float), gap = s.gap * sizeof(float);
  const int64_t input_stride = s.depth + s.gap, stride = s.outputs + s.gap;
  const void* x = spread(input, s.rows, s.depth * element_bytes, s.gap * element_bytes);
  const float *residual = options.residual, *apart = spread(residual, s.rows, bytes, 2 * gap), *first = NULL;
  options.struct_size = sizeof options;
  sparq_run_options* given = hold(sizeof options);
  for (int way = 0; way < WAYS; way++) {
    const bool in_place = residual && way % 2, is_plain = !residual && !options.input_scale_count && way % 2;
    float* y = spread(in_place ? residual : NULL, s.rows, bytes, gap);
    *given = options;
    if (residual) given->residual = in_place ? y : apart, given->residual_stride = in_place ? stride : stride + s.gap;
    requests_of_this_thread = 0;
    CHECK_RUNS(
        sparq_linear_run_with(linear, contexts[way], s.rows, x, input_stride, y, stride, is_plain ? NULL : given));
    CHECK_MSG((way != WARM && way != WARM_POOL) || !requests_of_this_thread, "%s: a warm call allocated", case_name);
    const float* result = gather(y, s.rows, bytes, gap);
    if (way == COLD) first = result;
    for (int64_t i = 0; i < s.rows * s.outputs; i++)
      CHECK_MSG(isnan(first[i]) ? isnan(result[i]) : !memcmp(first + i, result + i, sizeof *first),
                "%s: output %d is %.9g in way %d, not %.9g", case_name, (int)i, result[i], way, first[i]);
  }
  sparq_context_destroy(pool);
  sparq_context_destroy(threads);
  sparq_context_destroy(workers);
  return first;
}

#endif
