/* Results are the same bits for any number of threads. Every task runs in the calling thread's floating-point mode, and
 * each thread gets its own mode back. NaN, Inf and subnormals follow IEEE 754. */
#include "pool.h"
#include "problems.h"
#include "reference.h"

/* The control register's bits for two directions of rounding, and for flushing subnormals. */
#if defined(__x86_64__)
enum { USUAL = 0x1F80, UPWARD = USUAL | 0x4000, DOWNWARD = USUAL | 0x2000, FLUSHING = USUAL | 0x8040 };
static unsigned get_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3Fu; }
static void set_mode(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
#else
enum { USUAL = 0, UPWARD = 1 << 22, DOWNWARD = 2 << 22, FLUSHING = 1 << 24 };
static unsigned get_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

static int pool_tasks;

static void work_in_another_mode(void* loop, int64_t index) {
  const seat* s = loop;
  set_mode(DOWNWARD);
  s->task(s->data, index);
  CHECK(get_mode() == DOWNWARD);
  __sync_fetch_and_add(&pool_tasks, 1);
}

static void on_threads_in_another_mode(void* unused, int64_t count, sparq_task task, void* data) {
  on_new_threads(unused, count, work_in_another_mode, &(seat){.task = task, .data = data});
}

enum { CONTEXTS = 5 };
static sparq_context* contexts[CONTEXTS];

/* The digest of the output, which must be the same in every context. */
static uint64_t run_in_mode(const job* j, unsigned mode) {
  void* first = malloc(j->output.bytes + 1);
  for (int i = 0; i < CONTEXTS; i++) {
    erase_output(j);
    set_mode(mode);
    CHECK_OK(j, run(j, contexts[i]));
    CHECK(get_mode() == mode);
    set_mode(USUAL);
    if (i == 0) memcpy(first, j->output.data, j->output.bytes);
    CHECK_MSG(memcmp(first, j->output.data, j->output.bytes) == 0, "%s: context %d differs in mode %x", j->name, i,
              mode);
  }
  free(first);
  return digest_bytes(DIGEST_START, j->output.data, j->output.bytes);
}

static void check_modes(const job* j) {
  const uint64_t usual = run_in_mode(j, USUAL);
  check_output(j);
  /* bf16 outputs and exact products hide the rounding. */
  const bool rounding_shows = j->p.input_type == SPARQ_F32;
  CHECK_MSG(run_in_mode(j, UPWARD) != usual || !rounding_shows, "%s: the rounding mode had no effect", j->name);
}

static void check_special_values(problem p) {
  p.non_finite = true;
  job j = make_job(p);
  run_and_check(&j, contexts[CONTEXTS - 1]);
  free_job(&j);

  p.non_finite = false;
  p.subnormal = true;
  j = make_job(p);
  run_in_mode(&j, FLUSHING);
  FOR_EACH(at, j.output) CHECK_MSG(get(&j.output, at) == 0, "%s: a subnormal was not flushed", j.name);
  run_and_check(&j, contexts[1]);
  free_job(&j);
}

static void an_empty_sum_ignores_alpha(void) {
  float c = 3;
  CHECK(sparq_gemm_f32(NULL, 1, 1, 1, 0, INFINITY, NULL, SPARQ_ROW_MAJOR, 0, 0, NULL, SPARQ_ROW_MAJOR, 1, 0, 2, &c,
                       SPARQ_ROW_MAJOR, 1, 0) == SPARQ_OK);
  CHECK(c == 6);
}

/* Some strips skip the output stage, depending on how threads cut them, so it must keep the sign of a zero. */
static void the_output_stage_keeps_a_negative_zero(void) {
  const float zero = 0, one = 1;
  float c = 1;
  CHECK(sparq_gemm_f32(NULL, 1, 1, 1, 1, -1, &zero, SPARQ_ROW_MAJOR, 1, 0, &one, SPARQ_ROW_MAJOR, 1, 0, 0, &c,
                       SPARQ_ROW_MAJOR, 1, 0) == SPARQ_OK);
  CHECK(c == 0 && signbit(c));
}

int main(void) {
  /* Each problem runs up to 17 times, so an emulator always leaves out the large ones. */
  if (is_emulated()) CHECK(setenv("SPARQ_TEST_SMALL", "1", 1) == 0);
  an_empty_sum_ignores_alpha();
  the_output_stage_keeps_a_negative_zero();
  const int threads[CONTEXTS] = {1, 2, 3, 5, 16};
  for (int i = 1; i < CONTEXTS; i++)
    contexts[i] = make_context(threads[i], i == 1 ? NULL : on_threads_in_another_mode, NULL);
  FOR_EACH_JOB(j, typical, check_modes(&j); if (is_float(j.p.input_type)) check_special_values(j.p));
  CHECK(pool_tasks > 0);

  const entry threaded[] = {GEMM, SPMDM, LINEAR, CONV, CONV_ONCE};
  uint64_t state = 1;
  for (int checked = 0; checked < 60 && !is_emulated();) {
    problem p = any_problem(&state, threaded[checked % 5], 10, 1e7);
    if (!is_float(p.input_type) || multiply_adds(p) < 1e6) continue;
    p.accumulate = p.non_finite = false;
    job j = make_job(p);
    run_in_mode(&j, USUAL);
    free_job(&j);
    checked++;
  }
  for (int i = 1; i < CONTEXTS; i++) sparq_context_destroy(contexts[i]);
  return 0;
}
