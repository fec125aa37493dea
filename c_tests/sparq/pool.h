/* Hosts' thread pools, and threads and processes for the clients' own use. */
#ifndef SPARQ_TEST_POOL_H
#define SPARQ_TEST_POOL_H

#include "support.h"

#include <pthread.h>
#include <sparq.h>

#ifdef __linux__
#include <dirent.h>
#include <sys/resource.h>
#include <sys/wait.h>
#endif

enum { MOST_THREADS = 64, SMALL_STACK = 128 << 10 };

/* Whether SPARQ_TEST_SMALL is set or this is qemu-user, which gives itself away by ignoring a limit on the address space.
 * An emulator gets fewer rounds, and none of the cases that it cannot run. */
static inline bool is_emulated(void) {
#ifdef __linux__
  struct rlimit usual, lowered;
  CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){usual.rlim_cur - 1, usual.rlim_max}) == 0);
  CHECK(getrlimit(RLIMIT_AS, &lowered) == 0 && setrlimit(RLIMIT_AS, &usual) == 0);
  if (lowered.rlim_cur == usual.rlim_cur) return true;
#endif
  return getenv("SPARQ_TEST_SMALL");
}

typedef struct {
  sparq_task task;
  void* data;
  int64_t index;
  pthread_t thread;
} seat;

static inline void* take_seat(void* argument) {
  const seat* s = argument;
  s->task(s->data, s->index);
  return NULL;
}

/* A pool that starts a thread for each task. Their stacks are small, so that every client holds sparq to that. */
static inline void on_new_threads(void* unused, int64_t count, sparq_task task, void* data) {
  (void)unused;
  seat seats[MOST_THREADS];
  pthread_attr_t attributes;
  CHECK(count <= MOST_THREADS && pthread_attr_init(&attributes) == 0 &&
        pthread_attr_setstacksize(&attributes, SMALL_STACK) == 0);
  for (int64_t i = 0; i < count; i++) {
    seats[i] = (seat){.task = task, .data = data, .index = i};
    CHECK(pthread_create(&seats[i].thread, &attributes, take_seat, &seats[i]) == 0);
  }
  for (int64_t i = 0; i < count; i++) CHECK(pthread_join(seats[i].thread, NULL) == 0);
  pthread_attr_destroy(&attributes);
}

/* A pool that has no thread to spare. */
static inline void on_this_thread(void* unused, int64_t count, sparq_task task, void* data) {
  (void)unused;
  while (count > 0) task(data, --count);
}

/* A context on that pool or, if it is null, on sparq's own workers. */
static inline sparq_context* make_context(int threads, sparq_parallel_for parallel_for, void* pool) {
  sparq_context* context;
  CHECK((parallel_for ? sparq_context_create_with_pool(threads, parallel_for, pool, &context)
                      : sparq_context_create(threads, &context)) == SPARQ_OK);
  return context;
}

#ifdef __linux__
/* Counts the threads that bear sparq's name, and gives each one's id to `visit` unless that is null. */
static inline int visit_workers(void (*visit)(pid_t)) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  CHECK(tasks);
  for (struct dirent* task; (task = readdir(tasks));) {
    char path[300], name[16];
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
    FILE* file = fopen(path, "r");
    const bool is_worker = file && fgets(name, sizeof name, file) && strcmp(name, "sparq\n") == 0;
    if (file) fclose(file);
    if (is_worker && visit) visit(atoi(task->d_name));
    count += is_worker;
  }
  closedir(tasks);
  return count;
}

static inline int count_workers(void) { return visit_workers(NULL); }

/* Runs the statement in a child process, which must come through it. A deadlock ends at the alarm. */
#define IN_CHILD(...)                                                                                                  \
  do {                                                                                                                 \
    int status;                                                                                                        \
    const pid_t child = fork();                                                                                        \
    if (child == 0) {                                                                                                  \
      alarm(300);                                                                                                      \
      __VA_ARGS__;                                                                                                     \
      _exit(0);                                                                                                        \
    }                                                                                                                  \
    CHECK_MSG(child > 0 && waitpid(child, &status, 0) == child && status == 0, "failed in a child: %s", #__VA_ARGS__); \
  } while (0)
#endif

#endif
