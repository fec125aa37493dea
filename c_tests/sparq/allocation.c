/* A warm call allocates nothing and starts no thread unasked. Without memory or threads, a call gives a status or the
 * right result, and leaks nothing. */
#include "heap.h"
#include "pool.h"
#include "problems.h"
#include "reference.h"

static int allocations_when_warm(const job* j, sparq_context* context) {
  prepared operator;
  CHECK_OK(j, prepare(j, 1, &operator));
  CHECK_OK(j, call(j, &operator, context, j->output.data));
  watch_heap(NEVER);
  CHECK_OK(j, call(j, &operator, context, j->output.data));
  const int requests = stop_watching().requests;
  release(&operator);
  const bool prepares_an_operator = j->p.entry == CONV_ONCE && j->p.strategy == SPARQ_STRATEGY_SPARSE;
  return prepares_an_operator ? 0 : requests;
}

static bool uses_own_workers(const job* j) { return j->p.entry == META || j->p.entry == EIGHT_BIT; }

static void warm_calls_allocate_nothing_and_start_no_thread(void) {
  sparq_context *pool = make_context(4, on_this_thread, NULL), *one = make_context(1, NULL, NULL);
  FOR_EACH_JOB(j, typical, {
    CHECK_MSG(allocations_when_warm(&j, NULL) == 0, "%s", j.name);
    if (!uses_own_workers(&j))
      CHECK_MSG(allocations_when_warm(&j, pool) + allocations_when_warm(&j, one) == 0, "%s", j.name);
  });
  CHECK(threads_asked_for == 0);
  sparq_context_destroy(pool);
  sparq_context_destroy(one);
}

/* A worker sets itself up in its own time, so a few calls may see that. */
static void warm_workers_allocate_nothing(void) {
  sparq_context* context = make_context(2, NULL, NULL);
  int allocating = 0;
  FOR_EACH_JOB(j, typical, allocating += allocations_when_warm(&j, context) > 0);
  CHECK_MSG(allocating <= 3 && threads_asked_for <= 1, "%d calls allocated, with %d workers", allocating,
            threads_asked_for);
  sparq_context_destroy(context);
}

/* The short cut needs no scratch, even on a new thread. That is the one outward sign that a product takes it. */
static void small_products_allocate_nothing(void) {
  for (int form = 0; form < 4; form++) {
    job j = make_job((problem){GEMM, FLOATS, SIZES(64, 64, 64), .batch = 1 + form / 2, .transposed = {form % 2, true}});
    watch_heap(NEVER);
    on_new_threads(NULL, 1, run_alone, &j);
    CHECK_MSG(stop_watching().requests == 0, "%s", j.name);
    free_job(&j);
  }
}

typedef struct {
  const job* job;
  sparq_parallel_for pool;
  sparq_status status;
} attempt;

static void run_from_cold(void* data, int64_t unused) {
  (void)unused;
  attempt* a = data;
  sparq_context* context = NULL;
  a->status = a->pool ? sparq_context_create_with_pool(3, a->pool, NULL, &context) : sparq_context_create(1, &context);
  if (a->status == SPARQ_OK) a->status = run(a->job, uses_own_workers(a->job) ? NULL : context);
  CHECK_MSG(a->status == SPARQ_OK || (a->status == SPARQ_OUT_OF_MEMORY && strstr(sparq_last_error(), "out of memory")),
            "%s: status %d, %s", a->job->name, a->status, sparq_last_error());
  sparq_context_destroy(context);
}

/* Each attempt has a new thread, which has no scratch yet and frees it as it ends. */
static void fail_each_allocation(const job* j, sparq_parallel_for pool) {
  attempt a = {j, pool, SPARQ_OK};
  for (int failing = 0;; failing++) {
    erase_output(j);
    watch_heap(failing);
    on_new_threads(NULL, 1, run_from_cold, &a);
    const heap_record record = stop_watching();
    CHECK_MSG(record.live_blocks == 0, "%s: a leak after request %d failed", j->name, failing);
    if (a.status == SPARQ_OK) check_output(j);
    if (record.requests > failing) continue;
    CHECK(failing > 0 && a.status == SPARQ_OK);
    return;
  }
}

/* A layer that quantizes its input, and is worth two threads. Each weight is 1. */
enum { ROWS = 48, OUTPUTS = 256, DEPTH = 512 };

typedef struct {
  sparq_dtype type;
  sparq_input_quantization mode;
  sparq_linear* linear;
  sparq_status status;
  int nested_calls;
} staged;

static sparq_status create_staged(staged* s) {
  static uint8_t weights[OUTPUTS * DEPTH];
  static float scales[OUTPUTS * DEPTH / 32];
  for (size_t i = 0; i < sizeof scales / sizeof *scales; i++) scales[i] = 1;
  memset(weights, s->type == SPARQ_I8 ? 1 : 0x99, sizeof weights);
  for (size_t i = 0; s->type == SPARQ_Q4_0 && i < OUTPUTS * DEPTH / 32; i++) memcpy(weights + 18 * i, "\0\x3C", 2);
  sparq_layer layer = {.struct_size = sizeof layer, .weight_type = s->type, .weights = weights};
  layer.scales = scales, layer.scale_count = 1, layer.input_quantization = s->mode;
  const sparq_nbits nbits = {sizeof nbits, 4, 32, SPARQ_F32, scales, sizeof scales / sizeof *scales, NULL, 0};
  return s->type == SPARQ_U8 ? sparq_linear_create_nbits(&layer, &nbits, OUTPUTS, DEPTH, &s->linear)
                             : sparq_linear_create(&layer, OUTPUTS, DEPTH, &s->linear);
}

/* A nested call has other inputs, which must not replace those that the outer one has staged. */
static sparq_status run_staged(const staged* s, sparq_context* context, bool is_nested) {
  static float inputs[2][ROWS * DEPTH], outputs[2][ROWS * OUTPUTS];
  float *x = inputs[is_nested], *y = memset(outputs[is_nested], 0, sizeof *outputs);
  for (int i = 0; i < ROWS * DEPTH; i++) x[i] = is_nested ? -2 : 1;
  const sparq_status status = sparq_linear_run(s->linear, context, ROWS, x, DEPTH, y, OUTPUTS);
  for (int i = 0; status == SPARQ_OK && i < ROWS * OUTPUTS; i++)
    CHECK_MSG(fabsf(y[i] - *x * DEPTH) < 0.01f, "type %d, mode %d: output %d is %g", s->type, s->mode, i, y[i]);
  return status;
}

static void run_staged_from_cold(void* data, int64_t unused) {
  (void)unused;
  staged* s = data;
  if ((s->status = create_staged(s)) != SPARQ_OK) return;
  s->status = run_staged(s, NULL, false);
  sparq_linear_destroy(s->linear);
}

/* A pool whose waiting thread takes up another call. */
static void after_another_call(void* data, int64_t count, sparq_task task, void* task_data) {
  staged* s = data;
  CHECK(run_staged(s, NULL, true) == SPARQ_OK);
  s->nested_calls++;
  on_this_thread(NULL, count, task, task_data);
}

static void check_staging(staged s) {
  for (int failing = 0, requests = 1; requests >= failing; failing++) {
    watch_heap(failing);
    on_new_threads(NULL, 1, run_staged_from_cold, &s);
    const heap_record record = stop_watching();
    CHECK_MSG(record.live_blocks == 0, "type %d: a leak after request %d failed", s.type, failing);
    requests = record.requests;
    CHECK(s.status == SPARQ_OK || (s.status == SPARQ_OUT_OF_MEMORY && requests > failing));
  }
  sparq_context* context = make_context(2, after_another_call, &s);
  CHECK(create_staged(&s) == SPARQ_OK && run_staged(&s, NULL, false) == SPARQ_OK);
  watch_heap(NEVER);
  CHECK(run_staged(&s, context, false) == SPARQ_OK && s.nested_calls > 0 && stop_watching().live_blocks == 0);
  watch_heap(NEVER);
  CHECK(run_staged(&s, NULL, false) == SPARQ_OK && stop_watching().requests == 0);
  sparq_linear_destroy(s.linear);
  sparq_context_destroy(context);
}

static void run_without_new_threads(const job* j, int allowed) {
  sparq_context* context = make_context(0, NULL, NULL);
  const int limits[] = {threads_asked_for + allowed, NEVER};
  bool asked[2];
  for (int i = 0; i < 2; i++) {
    const int before = threads_asked_for;
    threads_allowed = limits[i];
    erase_output(j);
    run_and_check(j, context);
    asked[i] = threads_asked_for > before;
  }
  CHECK_MSG(allowed > 0 || asked[0] == asked[1], "the workers were not started once they could be");
}

static void run_with_spare_memory(const job* j, int64_t bytes) {
  sparq_context* context = make_context(0, NULL, NULL);
  struct rlimit usual;
  CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){process_memory().mapped + bytes, usual.rlim_max}) == 0);
  const sparq_status status = run(j, context);
  usleep(1000); /* Lets a new worker set itself up within the limit. */
  CHECK_MSG(status == SPARQ_OK || status == SPARQ_OUT_OF_MEMORY, "%s", sparq_last_error());
  CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
  if (status == SPARQ_OK) check_output(j);
  else run_and_check(j, context);
}

int main(void) {
  job threaded = make_job((problem)THREADED);
  /* These come first, while no freed memory is at hand. The limits lie just above each half MiB, so that some large
   * request succeeds and leaves next to nothing. qemu-user ignores them. */
  for (int halves = 0; halves <= 30 && !is_emulated(); halves++) {
    for (int pages = 0; pages < 6; pages++)
      IN_CHILD(run_with_spare_memory(&threaded, (halves << 19) + pages * page_bytes()));
  }
  for (int allowed = 0; allowed < 2 && !is_emulated(); allowed++)
    IN_CHILD(run_without_new_threads(&threaded, allowed));
  free_job(&threaded);

  warm_calls_allocate_nothing_and_start_no_thread();
  small_products_allocate_nothing();
  FOR_EACH_JOB(j, typical, fail_each_allocation(&j, NULL); fail_each_allocation(&j, on_new_threads));
  const staged layers[] = {{.type = SPARQ_Q4_0},
                           {.type = SPARQ_U8},
                           {.type = SPARQ_I8, .mode = SPARQ_INPUT_PER_ROW},
                           {.type = SPARQ_I8, .mode = SPARQ_INPUT_PER_TENSOR}};
  for (size_t i = 0; i < sizeof layers / sizeof *layers && !too_large(ROWS * OUTPUTS * DEPTH); i++)
    check_staging(layers[i]);
  threads_asked_for = 0;
  warm_workers_allocate_nothing();
  return 0;
}
