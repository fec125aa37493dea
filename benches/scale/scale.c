/* Makes each size of some usual problems ten times larger, and prints the time per multiply-add against the usual
 * size's, and the working memory that the call asks for. One thread. */
#include "heap.h"
#include "pool.h"
#include "problems.h"
#include "reference.h"

#include <time.h>

#define PRUNED .percent_zeros = 90

static const struct {
  const char* name;
  problem usual;
} rows[] = {
    {"gemm f32", {GEMM, FLOATS, SIZES(512, 512, 512), .transposed = {false, true}}},
    {"gemmlowp q8", {META, TYPES(U8, U8, U8), SIZES(512, 512, 512), .weight_zero_point = 128}},
    {"spmdm, 90% zeros", {SPMDM, FLOATS, SIZES(128, 768, 768), .transposed = {true, false, true}, PRUNED}},
    {"csc, 90% zeros", {CSC, TYPES(U8, I8, I32), SIZES(512, 512, 512), PRUNED}},
    {"linear int8", {LINEAR, TYPES(U8, I8, U8), SIZES(128, 768, 768)}},
    {"linear f32, 90% zeros", {LINEAR, FLOATS, SIZES(128, 768, 768), PRUNED}},
    {"conv 3x3 int8", {CONV, TYPES(U8, I8, U8), SIZES(56, 64, 64), SQUARE(56, 3)}},
    {"conv 3x3 f32, NHWC", {CONV, FLOATS, SIZES(56, 64, 64), SQUARE(56, 3), NHWC}},
};

typedef struct {
  job job;
  prepared operator;
  double seconds;
  size_t scratch_bytes;
} measurement;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Runs on a new thread, which has no scratch yet. */
static void time_calls(void* data, int64_t unused) {
  (void)unused;
  measurement* m = data;
  watch_heap(NEVER);
  for (double start = now(), end = start + 0.1; start < end; start = now()) {
    CHECK_OK(&m->job, call(&m->job, &m->operator, NULL, m->job.output.data));
    m->seconds = fmin(m->seconds, now() - start);
  }
  m->scratch_bytes = stop_watching().requested_bytes;
}

/* The usual size, then ten times the pixels, the outputs and the channels. */
enum { SIZES_TIMED = 4, TURNS = 5 };

static void start_measurement(measurement* m, problem p, int size) {
  if (size > 0) *(size == 1 ? &p.width : size == 2 ? &p.outputs : &p.channels) *= 10;
  *m = (measurement){.job = make_job(p), .seconds = INFINITY};
  CHECK_OK(&m->job, prepare(&m->job, 1, &m->operator));
}

/* The best time for one multiply-add, zeros included. */
static double finish_measurement(measurement* m) {
  check_output(&m->job);
  release(&m->operator);
  free_job(&m->job);
  return m->seconds / multiply_adds(m->job.p);
}

int main(void) {
  printf("At %s. The aim is 1.3 at most, with no more scratch.\n\n", sparq_isa());
  puts("| Problem | GOP/s | 10 x pixels | 10 x outputs | 10 x channels | Scratch, KiB | At 10 x |");
  puts("|---|--:|--:|--:|--:|--:|--:|");
  for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
    measurement m[SIZES_TIMED];
    for (int size = 0; size < SIZES_TIMED; size++) start_measurement(&m[size], rows[row].usual, size);
    /* The sizes take turns, so that a slow spell of the machine falls on all of them. */
    for (int turn = 0; turn < TURNS * SIZES_TIMED; turn++) on_new_threads(NULL, 1, time_calls, &m[turn % SIZES_TIMED]);
    const double usual = finish_measurement(&m[0]);
    printf("| %s | %.0f |", rows[row].name, 2e-9 / usual);
    size_t larger_bytes = 0;
    for (int size = 1; size < SIZES_TIMED; size++) {
      printf(" %.2f |", finish_measurement(&m[size]) / usual);
      if (m[size].scratch_bytes > larger_bytes) larger_bytes = m[size].scratch_bytes;
    }
    printf(" %zu | %zu |\n", m[0].scratch_bytes >> 10, larger_bytes >> 10);
  }
  return 0;
}
