/* Life inside other programs: many threads with small stacks, nested pools, fork, and dlopen. */
#include "copy.h"
#include "pool.h"
#include "problems.h"
#include "reference.h"

#ifdef __SANITIZE_ADDRESS__
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

/* A job whose own output holds the checked result. */
typedef struct {
  const job* job;
  prepared operator;
  sparq_context* context;
  pthread_barrier_t start;
} shared_job;

static void call_and_compare(void* data, int64_t unused) {
  (void)unused;
  const shared_job* s = data;
  const job* j = s->job;
  void* output = calloc(j->output.bytes, 1);
  CHECK_OK(j, call(j, &s->operator, s->context, output));
  CHECK_MSG(memcmp(output, j->output.data, j->output.bytes) == 0, "%s: the result differs", j->name);
  free(output);
}

static void call_with_the_others(void* data, int64_t index) {
  pthread_barrier_wait(&((shared_job*)data)->start);
  call_and_compare(data, index);
}

/* A pool whose threads, while they wait for one loop, take up another that calls sparq with the same context. */
static __thread bool nested;
static int nested_calls;

static void steal_work(void* shared, int64_t count, sparq_task task, void* data) {
  for (int64_t i = 0; i < count; i++) {
    if (!nested && i == 1) {
      nested = true;
      call_and_compare(shared, 0);
      __sync_fetch_and_add(&nested_calls, 1);
      nested = false;
    }
    task(data, i);
  }
}

static void share(job* j, sparq_context* workers) {
  on_new_threads(NULL, 1, run_alone, j);
  shared_job s = {.job = j, .context = workers};
  const int threads = is_emulated() ? 3 : MOST_THREADS;
  CHECK_OK(j, prepare(j, 1, &s.operator));
  CHECK(pthread_barrier_init(&s.start, NULL, threads) == 0);
  on_new_threads(NULL, threads, call_with_the_others, &s);
  pthread_barrier_destroy(&s.start);
  const sparq_parallel_for pools[] = {steal_work, on_new_threads};
  for (int i = 0; i < 2; i++) {
    s.context = make_context(3, pools[i], &s);
    on_new_threads(NULL, 2, call_and_compare, &s);
    sparq_context_destroy(s.context);
  }
  release(&s.operator);
}

static bool forks_are_over;

static void* keep_workers_busy(void* shared) {
  while (!__atomic_load_n(&forks_are_over, __ATOMIC_RELAXED)) call_and_compare(shared, 0);
  return NULL;
}

/* The child inherits the parent's seats in any state, and must start workers of its own if the parent could. */
static void fork_during_calls(sparq_context* workers) {
  job j = make_job((problem)THREADED);
  run_and_check(&j, workers);
  shared_job s = {.job = &j, .context = workers};
  const bool has_workers = count_workers() > 0;
  pthread_t busy;
  CHECK(pthread_create(&busy, NULL, keep_workers_busy, &s) == 0);
  for (int round = 0; round < 10; round++) {
    IN_CHILD(do call_and_compare(&s, 0); while (has_workers && count_workers() == 0);
             IN_CHILD(call_and_compare(&s, 0)));
  }
  __atomic_store_n(&forks_are_over, true, __ATOMIC_RELAXED);
  CHECK(pthread_join(busy, NULL) == 0);
  free_job(&j);
}

/* Each dlclose comes while the copy's worker still runs its code. */
static void load_and_unload(void) {
  job j = make_job((problem)FOR_COPY);
  const int workers_before = count_workers();
  for (int round = 0; round < (is_emulated() ? 3 : 50); round++) {
    const library_copy copy = load_copy();
    erase_output(&j);
    CHECK_OK(&j, call_copy(&copy, &j));
    CHECK(dlclose(copy.handle) == 0);
    check_output(&j);
  }
  CHECK(count_workers() <= workers_before + 1);
  free_job(&j);
}

int main(void) {
  sparq_context* workers = make_context(0, NULL, NULL);
  FOR_EACH_JOB(j, typical, share(&j, workers));
  CHECK(nested_calls > 0);
  /* The sanitizer's allocator does not survive a fork among threads, and neither does qemu-user. */
  if (!SANITIZED && !is_emulated()) fork_during_calls(workers);
  load_and_unload();
  sparq_context_destroy(workers);
  return 0;
}
