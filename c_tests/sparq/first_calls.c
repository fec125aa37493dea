/* A fork or a shortage during the process's first call does no lasting harm. Each case has a process of its own. */
#include "copy.h"
#include "heap.h"
#include "pool.h"
#include "reference.h"

#include <signal.h>
#include <time.h>

static job product;
static library_copy copy;
static int keys_to_refuse, forks;

/* With those of heap.h, these are what the library asks of libc while it sets itself up. */
char* getenv(const char* name) {
  interrupt();
  const size_t length = strlen(name);
  for (char** entry = environ; *entry; entry++) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return NULL;
}

long sysconf(int name) {
  interrupt();
  return __sysconf(name);
}

int __pthread_key_create(pthread_key_t* key, void (*destroy)(void*));

int pthread_key_create(pthread_key_t* key, void (*destroy)(void*)) {
  interrupt();
  if (keys_to_refuse == 0) return __pthread_key_create(key, destroy);
  keys_to_refuse--;
  return EAGAIN;
}

static void multiply(void) {
  erase_output(&product);
  CHECK_MSG(call_copy(&copy, &product) == SPARQ_OK, "%s", copy.last_error());
  check_output(&product);
}

static void fork_and_multiply(void* unused, int64_t index) {
  (void)unused, (void)index;
  /* This thread has the mask of the one that was interrupted, which may block the alarm. */
  sigset_t none;
  CHECK(sigemptyset(&none) == 0 && pthread_sigmask(SIG_SETMASK, &none, NULL) == 0);
  IN_CHILD(alarm(60); multiply());
  forks++;
}

static void fork_on_another_thread(void) { on_new_threads(NULL, 1, fork_and_multiply, NULL); }

static void fork_at_each_step(void) {
  interruption = fork_on_another_thread;
  const sparq_status status = call_copy(&copy, &product);
  interruption = NULL;
  CHECK(status == SPARQ_OK && forks >= 4);
  check_output(&product);
}

static void fail_without_memory(void* unused, int64_t index) {
  (void)unused, (void)index;
  watch_heap(ALWAYS);
  const sparq_status status = call_copy(&copy, &product);
  const bool is_explained = strstr(copy.last_error(), "out of memory");
  const sparq_status refusal = copy.gemm(NULL, 1, NULL, NULL, NULL, -1, 1, 1, 0, 0, NULL);
  stop_watching();
  CHECK(status == SPARQ_OUT_OF_MEMORY && is_explained && refusal == SPARQ_INVALID_ARGUMENT);
  CHECK(copy.gemm(NULL, 1, NULL, NULL, NULL, -1, 1, 1, 0, 0, NULL) == refusal && strstr(copy.last_error(), "-1"));
  multiply();
}

/* glibc allocates a loaded library's thread-local variables at their first use, and aborts if it cannot. */
static void first_error_needs_no_memory(void) { on_new_threads(NULL, 1, fail_without_memory, NULL); }

static void refused_threads_are_seldom_asked_for(void) {
  const time_t start = time(NULL);
  threads_allowed = 0;
  multiply();
  watch_heap(NEVER);
  for (int round = 0; round < (is_emulated() ? 3 : 40); round++) CHECK(call_copy(&copy, &product) == SPARQ_OK);
  const int requests = stop_watching().requests, refused = threads_asked_for;
  check_output(&product);
  /* The waits reach a second after six tries, so the bound holds at any speed. */
  CHECK_MSG(requests == 0 && refused <= 8 + time(NULL) - start, "%d allocations and %d tries", requests, refused);
  threads_allowed = NEVER;
  while (refused > 0 && count_workers() == 0) multiply();
}

static void refused_key_is_asked_for_again(void) {
  keys_to_refuse = 1;
  const sparq_status status = call_copy(&copy, &product);
  CHECK(keys_to_refuse == 0 && (status == SPARQ_OK || status == SPARQ_OUT_OF_MEMORY));
  multiply();
}

int main(void) {
  product = make_job((problem)FOR_COPY);
  copy = load_copy();
  /* qemu-user does not survive a fork among threads. */
  if (!is_emulated()) IN_CHILD(fork_at_each_step());
  IN_CHILD(first_error_needs_no_memory());
  IN_CHILD(refused_threads_are_seldom_asked_for());
  IN_CHILD(refused_key_is_asked_for_again());
  free_job(&product);
  return 0;
}
