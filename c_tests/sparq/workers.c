/* No caller depends on which thread started workers, and they leave the host's signals and cancellations alone. Each
 * case has a process of its own, in which no call was made before. */
#include "pool.h"
#include "problems.h"
#include "reference.h"

#include <sched.h>
#include <signal.h>

static job product;
static bool has_workers = true; /* Whether the mask and any quota allow some. */
static cpu_set_t process_mask;

static void multiply(void) {
  sparq_context* context = make_context(0, NULL, NULL);
  erase_output(&product);
  run_and_check(&product, context);
  sparq_context_destroy(context);
}

/* A thread has its final signal mask and its name only once it has run. */
static void multiply_and_await_workers(void) {
  multiply();
  for (int waits = 0; has_workers && waits < 20 && count_workers() == 0; waits++) usleep(10000);
}

static bool child_gets_workers(void) {
  int status;
  const pid_t child = fork();
  if (child == 0) multiply_and_await_workers(), _exit(count_workers() > 0 ? 2 : 0);
  CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != 1);
  return WEXITSTATUS(status) == 2;
}

static void signals_wait_for_the_host(void) {
  const int signals[] = {SIGUSR1, SIGTERM, SIGINT, SIGHUP};
  sigset_t set, before;
  CHECK(sigemptyset(&set) == 0 && pthread_sigmask(SIG_SETMASK, &set, NULL) == 0);
  multiply_and_await_workers();
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
    int taken;
    CHECK(sigaddset(&set, signals[i]) == 0 && pthread_sigmask(SIG_BLOCK, &set, &before) == 0);
    CHECK_MSG(!sigismember(&before, signals[i]), "the call left signal %d blocked", signals[i]);
    CHECK(kill(getpid(), signals[i]) == 0 && sigwait(&set, &taken) == 0 && taken == signals[i]);
  }
}

/* Confines this thread to the first `count` of the process's CPUs. */
static void keep_cpus(int count) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&mask) < count; cpu++) {
    if (CPU_ISSET(cpu, &process_mask)) CPU_SET(cpu, &mask);
  }
  CHECK(sched_setaffinity(0, sizeof mask, &mask) == 0);
}

static int peers; /* Workers with the priority of the thread that looks. */

static void compare_with_this_thread(pid_t worker) {
  cpu_set_t own, mask;
  CHECK(sched_getaffinity(0, sizeof own, &own) == 0 && sched_getaffinity(worker, sizeof mask, &mask) == 0);
  CHECK(CPU_EQUAL(&own, &mask));
  peers += sched_getscheduler(worker) == sched_getscheduler(0) &&
           getpriority(PRIO_PROCESS, worker) == getpriority(PRIO_PROCESS, 0);
}

/* Any workers of a lower priority do not count. */
static void expect_usual_workers(void) {
  multiply_and_await_workers();
  peers = 0;
  visit_workers(compare_with_this_thread);
  CHECK((peers > 0) == has_workers);
}

typedef enum { ONE_CPU, TWO_CPUS, NICE, IDLE } handicap;

static void multiply_with(void* data, int64_t unused) {
  (void)unused;
  const handicap h = *(handicap*)data;
  if (h == ONE_CPU || h == TWO_CPUS) keep_cpus(h == ONE_CPU ? 1 : 2);
  /* A sandbox may refuse these, which leaves an ordinary first call. */
  if (h == NICE) setpriority(PRIO_PROCESS, 0, 19);
  if (h == IDLE) sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
  CHECK_OK(&product, run(&product, make_context(0, NULL, NULL)));
}

static void first_caller_does_not_matter(handicap h) {
  on_new_threads(NULL, 1, multiply_with, &h);
  expect_usual_workers();
}

static void multiply_one_step_lower(void* unused, int64_t index) {
  (void)unused, (void)index;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1);
  multiply_and_await_workers();
  const int workers = count_workers();
  CHECK((workers > 0) == has_workers);
  multiply();
  CHECK(count_workers() == workers);
}

/* Where the privilege cannot be given up, the first workers rise, and serve both callers. */
static void unprivileged_callers_each_get_workers(void) {
  enum { NOBODY = 65534 };
  setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0});
  if (geteuid() == 0 && setuid(NOBODY) != 0) CHECK(geteuid() == 0);
  on_new_threads(NULL, 1, multiply_one_step_lower, NULL);
  expect_usual_workers();
}

static void mask_of_the_process_holds_until_lifted(void) {
  keep_cpus(1);
  multiply();
  CHECK(count_workers() == 0);
  keep_cpus(CPU_SETSIZE);
  expect_usual_workers();
}

static void workers_stay_within_the_mask(void) {
  keep_cpus(2);
  expect_usual_workers();
  CHECK(count_workers() <= 1);
}

static void multiply_while_cancelled(void* context, int64_t unused) {
  (void)unused;
  int state;
  CHECK(pthread_cancel(pthread_self()) == 0);
  const sparq_status status = run(&product, context);
  CHECK(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state) == 0 && state == PTHREAD_CANCEL_ENABLE);
  CHECK_OK(&product, status);
}

/* A thread that was cancelled before the product leaves the output unwritten. */
static void cancellation_stays_pending(sparq_context* context) {
  erase_output(&product);
  on_new_threads(NULL, 1, multiply_while_cancelled, context);
  check_output(&product);
}

static void logging_is_no_cancellation_point(void) {
  FILE* log = tmpfile();
  const int usual = dup(STDERR_FILENO);
  CHECK(log && setenv("SPARQ_VERBOSE", "1", 1) == 0 && dup2(fileno(log), STDERR_FILENO) >= 0);
  cancellation_stays_pending(NULL);
  CHECK(dup2(usual, STDERR_FILENO) >= 0 && lseek(fileno(log), 0, SEEK_END) > 0);
}

int main(void) {
  product = make_job((problem)THREADED);
  CHECK(sched_getaffinity(0, sizeof process_mask, &process_mask) == 0);
  has_workers = child_gets_workers();
  IN_CHILD(signals_wait_for_the_host());
  IN_CHILD(first_caller_does_not_matter(ONE_CPU));
  IN_CHILD(first_caller_does_not_matter(TWO_CPUS));
  IN_CHILD(first_caller_does_not_matter(NICE));
  IN_CHILD(first_caller_does_not_matter(IDLE));
  IN_CHILD(unprivileged_callers_each_get_workers());
  /* qemu-user has a thread of its own in the process, which keeps the whole mask. */
  if (!is_emulated()) IN_CHILD(mask_of_the_process_holds_until_lifted());
  if (!is_emulated()) IN_CHILD(workers_stay_within_the_mask());
  IN_CHILD(cancellation_stays_pending(make_context(0, NULL, NULL)));
  IN_CHILD(cancellation_stays_pending(make_context(2, on_new_threads, NULL)));
  IN_CHILD(logging_is_no_cancellation_point());
  free_job(&product);
  return 0;
}
