/* Amdahl's bound for layers that quantize their input: an upper bound on their speed-up, and no measurement of one.
 *
 * The pool runs everything on this thread, and times each parallel loop. The bound takes each loop to be shared evenly
 * among the threads that sparq asked for, and the rest of the call to stay serial. It counts what the finer cut costs.
 * It ignores memory's bandwidth, waking threads, and the wait for a loop's last task. */
#include "support.h"

#include <math.h>
#include <sparq.h>
#include <time.h>

static const struct {
  const char* name;
  sparq_dtype type;
  sparq_input_quantization mode;
  int64_t rows, outputs, depth;
} layers[] = {
    {"Q4_0", SPARQ_Q4_0, SPARQ_INPUT_FIXED, 384, 5632, 2048},
    {"Q4_0", SPARQ_Q4_0, SPARQ_INPUT_FIXED, 384, 512, 2048},
    {"Q4_K", SPARQ_Q4_K, SPARQ_INPUT_FIXED, 512, 2048, 8192},
    {"Q6_K", SPARQ_Q6_K, SPARQ_INPUT_FIXED, 512, 512, 2048},
    {"int8, per row", SPARQ_I8, SPARQ_INPUT_PER_ROW, 1024, 768, 3072},
    {"int8, per tensor", SPARQ_I8, SPARQ_INPUT_PER_TENSOR, 1024, 768, 3072},
};

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The pool is the seconds that sharing would have saved. */
static void timed_loop(void* saved, int64_t count, sparq_task task, void* data) {
  const double start = now();
  for (int64_t i = 0; i < count; i++) task(data, i);
  *(double*)saved += (now() - start) * (count - 1) / count;
}

/* Bytes below 0x40 make finite f16 scales, and pairs of int8 weights that cannot saturate. */
static sparq_linear* create(size_t i) {
  const size_t count = layers[i].outputs * layers[i].depth;
  uint8_t* weights = malloc(count);
  uint64_t state = 1;
  CHECK(weights);
  for (size_t at = 0; at < count; at++) weights[at] = (uint8_t)uniform(&state, 0x10, 0x3F);
  const sparq_layer layer = {.struct_size = sizeof layer,
                             .weight_type = layers[i].type,
                             .weights = weights,
                             .scales = &(float){1},
                             .scale_count = 1,
                             .input_quantization = layers[i].mode};
  sparq_linear* linear;
  CHECK_MSG(sparq_linear_create(&layer, layers[i].outputs, layers[i].depth, &linear) == SPARQ_OK, "%s",
            sparq_last_error());
  free(weights);
  return linear;
}

int main(void) {
  enum { COUNTS = 3, REPEATS = 3 };
  const int threads[COUNTS] = {1, 16, 64};
  printf("Amdahl's bound at %s, as a speed-up and as a share of the threads. It is not a measured speed-up.\n\n",
         sparq_isa());
  puts("| Weights | Rows x outputs x depth | 16 threads | 64 threads |\n|---|---|--:|--:|");
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
    const int64_t rows = layers[i].rows, outputs = layers[i].outputs, depth = layers[i].depth;
    const size_t bytes = rows * outputs * sizeof(float);
    float *input = malloc(rows * depth * sizeof *input), *output = malloc(bytes), *first = malloc(bytes);
    CHECK(input && output && first);
    for (int64_t at = 0; at < rows * depth; at++) input[at] = (float)(at * 7919 % 2001 - 1000) / 1000;
    sparq_linear* linear = create(i);
    double best[COUNTS] = {INFINITY, INFINITY, INFINITY};
    for (int turn = 0; turn < COUNTS * REPEATS; turn++) {
      double saved = 0;
      sparq_context* context;
      CHECK(sparq_context_create_with_pool(threads[turn % COUNTS], timed_loop, &saved, &context) == SPARQ_OK);
      const double start = now();
      CHECK(sparq_linear_run(linear, context, rows, input, depth, output, outputs) == SPARQ_OK);
      best[turn % COUNTS] = fmin(best[turn % COUNTS], now() - start - saved);
      sparq_context_destroy(context);
      if (turn == 0) memcpy(first, output, bytes);
      CHECK_MSG(!memcmp(first, output, bytes), "%s: the result depends on the threads", layers[i].name);
    }
    printf("| %s | %d x %d x %d |", layers[i].name, (int)rows, (int)outputs, (int)depth);
    for (int count = 1; count < COUNTS; count++)
      printf(" %.1f (%.2f) |", best[0] / best[count], best[0] / best[count] / threads[count]);
    putchar('\n');
    sparq_linear_destroy(linear);
    free(input), free(output), free(first);
  }
  return 0;
}
