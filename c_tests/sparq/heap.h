/* Stands in for glibc's allocator and for mmap, to count, measure and fail what sparq asks of them. */
#ifndef SPARQ_TEST_HEAP_H
#define SPARQ_TEST_HEAP_H

#include "support.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>

void *__libc_memalign(size_t alignment, size_t bytes), *__libc_realloc(void*block, size_t bytes),
    __libc_free(void*block);

enum { NEVER = -1, ALWAYS = -2, MOST_BLOCKS = 256 };

/* What happened on any thread since `watch_heap`. */
typedef struct {
  bool watching;
  int failing; /* The number of the request that fails, or NEVER or ALWAYS. */
  int requests, live_blocks;
  size_t requested_bytes, live_bytes;
  void* blocks[MOST_BLOCKS];
  size_t sizes[MOST_BLOCKS];
} heap_record;

static heap_record heap;
static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static int threads_asked_for, threads_allowed = NEVER;
static __thread bool starting_thread; /* What libc allocates for a new thread is its own affair. */
static __thread void (*interruption)(void);
static __thread volatile int requests_of_this_thread; /* Watched or not. */

/* Runs this thread's `interruption`, if it has one. Each request for memory or a thread starts with this. */
static void interrupt(void) {
  void (*const run)(void) = interruption;
  if (!run || starting_thread) return;
  interruption = NULL;
  run();
  interruption = run;
}

static inline void watch_heap(int failing) { heap = (heap_record){.watching = true, .failing = failing}; }

static inline heap_record stop_watching(void) {
  pthread_mutex_lock(&heap_lock);
  const heap_record record = heap;
  heap.watching = false;
  pthread_mutex_unlock(&heap_lock);
  return record;
}

static bool grant(size_t bytes) {
  interrupt();
  requests_of_this_thread++;
  if (!heap.watching || starting_thread) return true;
  __sync_fetch_and_add(&heap.requested_bytes, bytes);
  if (__sync_fetch_and_add(&heap.requests, 1) != heap.failing && heap.failing != ALWAYS) return true;
  errno = ENOMEM;
  return false;
}

/* Replaces one block of the record, where null is none. Returns the new one. */
static void* track(void* old, void* new, size_t bytes) {
  if (!heap.watching || starting_thread || (!old && !new)) return new;
  pthread_mutex_lock(&heap_lock);
  int i = 0;
  while (i < MOST_BLOCKS && heap.blocks[i] != old) i++;
  if (i < MOST_BLOCKS) {
    heap.live_bytes += bytes - heap.sizes[i];
    heap.blocks[i] = new;
    heap.sizes[i] = bytes;
  }
  heap.live_blocks += !old - (!new&& i < MOST_BLOCKS);
  pthread_mutex_unlock(&heap_lock);
  return new;
}

int posix_memalign(void** out, size_t alignment, size_t bytes) {
  void* block = grant(bytes) ? track(NULL, __libc_memalign(alignment, bytes), bytes) : NULL;
  if (block) *out = block;
  return block ? 0 : ENOMEM;
}

void* realloc(void* block, size_t bytes) {
  return grant(bytes) ? track(block, __libc_realloc(block, bytes), bytes) : NULL;
}
void* malloc(size_t bytes) { return grant(bytes) ? track(NULL, __libc_realloc(NULL, bytes), bytes) : NULL; }

void* calloc(size_t count, size_t size) {
  void* block;
  return posix_memalign(&block, 16, count * size) == 0 ? memset(block, 0, count * size) : NULL;
}

void free(void* block) {
  track(block, NULL, 0);
  __libc_free(block);
}

void* mmap(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
  void* map = grant(bytes) ? (void*)syscall(SYS_mmap, at, bytes, (long)protection, (long)flags, (long)file, offset)
                           : MAP_FAILED;
  return map == MAP_FAILED ? map : track(NULL, map, bytes);
}

int munmap(void* at, size_t bytes) {
  track(at, NULL, 0);
  return (int)syscall(SYS_munmap, at, bytes);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*), void* argument) {
  interrupt();
  if (threads_asked_for++ >= threads_allowed && threads_allowed != NEVER) return EAGAIN;
  int (*create)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
  starting_thread = true;
  *(void**)&create = dlsym(RTLD_NEXT, "pthread_create");
  const int error = create(thread, attributes, start, argument);
  starting_thread = false;
  return error;
}

#endif
