/* Finds cliffs: convolutions that take much longer than a twin or a neighbour with about the same sums.
 *
 *   shapes              the known kinds of cliff
 *   shapes COUNT [SEED] so many random shapes, of which it lists the worst
 */
#define _POSIX_C_SOURCE 200809L
#include <sparq.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Padding is "same". */
typedef struct {
  int is_nhwc, batch, groups, inputs, outputs, size[2], kernel[2], stride, zeros, is_dense, is_float;
} shape;

typedef struct {
  double ratio;
  shape slow, twin;
} cliff;

static void* random_values(size_t count, int is_float, int zeros) {
  char* values = malloc(4 * count);
  if (!values) abort();
  /* A long period is enough, and quicker. */
  for (size_t i = 0; i < count; i++) {
    const int value = i >= 99991             ? (is_float ? (int)((float*)values)[i - 99991] : values[i - 99991])
                      : rand() % 100 < zeros ? 0
                                             : rand() % 256 - 128;
    if (is_float) ((float*)values)[i] = (float)value;
    else values[i] = (char)value;
  }
  return values;
}

static double output_pixels(const shape* s) {
  return (double)s->batch * ((s->size[0] - 1) / s->stride + 1) * ((s->size[1] - 1) / s->stride + 1);
}

static double weights_of(const shape* s) {
  return (double)s->groups * s->inputs * s->outputs * s->kernel[0] * s->kernel[1];
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void check(sparq_status status) {
  if (status != SPARQ_OK) fprintf(stderr, "%s\n", sparq_last_error()), exit(1);
}

/* The first one's least time for each multiply-add, over the second's. They take turns. */
static double ratio(const shape pair[2], double seconds) {
  sparq_conv* conv[2];
  void *input[2], *output[2];
  double least[2] = {1e9, 1e9};
  for (int i = 0; i < 2; i++) {
    const shape* s = &pair[i];
    const float scale = 1e-3f;
    void* weights = random_values((size_t)weights_of(s), s->is_float, s->zeros);
    const sparq_dtype type = s->is_float ? SPARQ_F32 : SPARQ_U8;
    const sparq_layer layer = {.struct_size = sizeof layer,
                               .input_type = type,
                               .weight_type = s->is_float ? SPARQ_F32 : SPARQ_I8,
                               .output_type = type,
                               .weights = weights,
                               .input_zero_point = 3,
                               .scales = &scale,
                               .scale_count = 1,
                               .output_scale = 1,
                               .strategy = s->is_dense ? SPARQ_STRATEGY_DENSE : SPARQ_STRATEGY_AUTO};
    const int height = s->kernel[0], width = s->kernel[1];
    const sparq_conv_shape geometry = {sizeof geometry,
                                       s->is_nhwc ? SPARQ_NHWC : SPARQ_NCHW,
                                       s->groups * s->inputs,
                                       s->groups * s->outputs,
                                       s->groups,
                                       {height, width},
                                       {s->stride, s->stride},
                                       {1, 1},
                                       {height / 2, width / 2, (height - 1) / 2, (width - 1) / 2}};
    check(sparq_conv_create(&layer, &geometry, &conv[i]));
    free(weights);
    input[i] = random_values((size_t)s->batch * s->size[0] * s->size[1] * s->groups * s->inputs, s->is_float, 0);
    output[i] = random_values((size_t)output_pixels(s) * s->groups * s->outputs, s->is_float, 0);
  }
  const double first = now();
  for (int run = 0; run < 8 || now() - first < seconds; run++) {
    const int i = run / 2 % 2;
    const double start = now();
    check(sparq_conv_run(conv[i], NULL, pair[i].batch, pair[i].size[0], pair[i].size[1], input[i], output[i]));
    const double time = (now() - start) / output_pixels(&pair[i]) / weights_of(&pair[i]);
    if (time < least[i]) least[i] = time;
  }
  for (int i = 0; i < 2; i++) sparq_conv_destroy(conv[i]), free(input[i]), free(output[i]);
  return least[0] / least[1];
}

static void print(const cliff* found) {
  printf("%5.2f", found->ratio);
  for (const shape* s = &found->slow; s; s = s == &found->slow ? &found->twin : NULL) {
    printf("  %s %s batch %d, %d x (%d to %d), image %dx%d, kernel %dx%d/%d, %d%% zeros%s%s",
           s->is_float ? "f32" : "int8", s->is_nhwc ? "NHWC" : "NCHW", s->batch, s->groups, s->inputs, s->outputs,
           s->size[0], s->size[1], s->kernel[0], s->kernel[1], s->stride, s->zeros, s->is_dense ? ", DENSE" : "",
           s == &found->slow ? "  against\n     " : "\n");
  }
}

static void known_cliffs(void) {
  static const shape pairs[][2] = {
      {{0, 32, 1, 2048, 1000, {1, 1}, {1, 1}, 1, 0, 0, 0}, {1, 32, 1, 2048, 1000, {1, 1}, {1, 1}, 1, 0, 0, 0}},
      {{1, 1, 1, 512, 512, {2, 2}, {3, 3}, 1, 80, 0, 0}, {1, 1, 1, 512, 512, {2, 2}, {3, 3}, 1, 80, 1, 0}},
      {{0, 1, 256, 1, 1, {500, 1}, {31, 1}, 1, 0, 0, 0}, {0, 1, 256, 1, 1, {1, 500}, {1, 31}, 1, 0, 0, 0}},
      {{1, 1, 3, 1, 1, {512, 512}, {3, 3}, 1, 0, 0, 0}, {0, 1, 3, 1, 1, {512, 512}, {3, 3}, 1, 0, 0, 0}},
      {{1, 1, 59, 2, 2, {56, 56}, {3, 3}, 1, 0, 0, 0}, {0, 1, 59, 2, 2, {56, 56}, {3, 3}, 1, 0, 0, 0}},
      {{0, 1, 64, 1, 1, {56, 56}, {33, 33}, 1, 0, 0, 0}, {0, 1, 64, 1, 1, {56, 56}, {31, 31}, 1, 0, 0, 0}},
  };
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
    print(&(cliff){ratio(pairs[i], 0.2), pairs[i][0], pairs[i][1]});
}

/* From 1 to 2^bits, with each power of two as likely. */
static int any_size(int bits) {
  const int power = 1 << rand() % bits;
  return power + rand() % (power + 1);
}

static shape random_shape(void) {
  for (;;) {
    const int kind = rand() % 4, kernel = (int[]){1, 1, 3, 3, 3, 5, 7, 15}[rand() % 8], side = any_size(8),
              is_line = rand() % 5 == 0;
    const shape s = {rand() % 2,
                     rand() % 4 ? 1 : any_size(5),
                     kind < 2 ? 1 : any_size(kind == 2 ? 9 : 6),
                     kind == 2 ? 1 : any_size(kind < 2 ? 10 : 4),
                     kind == 2 ? 1 : any_size(kind < 2 ? 10 : 4),
                     {is_line ? 1 : side, is_line ? 8 * side : side},
                     {is_line ? 1 : kernel, kernel},
                     1 + (rand() % 4 == 0),
                     kind == 0 && rand() % 2 ? 50 + rand() % 45 : 0,
                     0,
                     rand() % 3 == 0};
    const double sums = output_pixels(&s) * weights_of(&s);
    if (sums > 3e5 && sums < 5e7 && weights_of(&s) < 4e6 && kernel <= s.size[1] + 2) return s;
  }
}

static shape random_twin(shape s) {
  switch (rand() % 6) {
    case 0:
      return (shape){
          s.is_nhwc, s.batch, s.groups, s.inputs,  s.outputs, {s.size[1], s.size[0]}, {s.kernel[1], s.kernel[0]},
          s.stride,  s.zeros, 0,        s.is_float};
    case 1: s.groups += s.groups > 4, s.inputs += s.inputs > 4, s.outputs += s.outputs > 4; return s;
    case 2: s.size[0] += s.size[0] > 4, s.size[1] += s.size[1] > 4, s.is_dense = s.zeros > 0; return s;
    default: s.is_nhwc = !s.is_nhwc; return s;
  }
}

static int worse_first(const void* a, const void* b) {
  const double first = ((const cliff*)a)->ratio, second = ((const cliff*)b)->ratio;
  return (first < second) - (first > second);
}

int main(int count, char** arguments) {
  const int draws = count > 1 ? atoi(arguments[1]) : 0;
  printf("sparq at %s\n", sparq_isa());
  if (draws <= 0) return known_cliffs(), 0;
  srand(count > 2 ? (unsigned)atoi(arguments[2]) : 1);
  cliff* found = calloc((size_t)draws, sizeof *found);
  if (!found) abort();
  int steep = 0;
  for (int i = 0; i < draws; i++) found[i].slow = random_shape(), found[i].twin = random_twin(found[i].slow);
  for (int i = 0; i < draws; i++) {
    const shape pair[2] = {found[i].slow, found[i].twin};
    found[i].ratio = ratio(pair, 0.005);
    if (found[i].ratio < 1 && !pair[1].is_dense) found[i] = (cliff){1 / found[i].ratio, pair[1], pair[0]};
    steep += found[i].ratio > 2;
  }
  qsort(found, (size_t)draws, sizeof *found, worse_first);
  for (int i = 0; i < draws && i < 25; i++) print(&found[i]);
  printf("%d of %d shapes take more than twice their twin's time\n", steep, draws);
  free(found);
  return 0;
}
