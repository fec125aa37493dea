/* No call reads or writes a struct past its struct_size: each one here ends at an inaccessible page. */
#include "problems.h"

enum { LAYER, SHAPE, MATRIX, IMAGE, INFO, NBITS, OPTIONS, STRUCTS };

/* The copy lasts until the next one of its kind. */
static void* before_guard(int kind, const void* original, size_t bytes) {
  static void* copies[STRUCTS];
  if (!copies[kind]) copies[kind] = guarded_alloc(bytes, GUARD_AFTER);
  CHECK(*(const size_t*)original == bytes);
  return memcpy(copies[kind], original, bytes);
}
#define GUARDED(kind, pointer) before_guard(kind, pointer, sizeof *(pointer))

/* These reroute the calls of call.h, so they come before it. */
#define sparq_linear_create(layer, ...) sparq_linear_create(GUARDED(LAYER, layer), __VA_ARGS__)
#define sparq_conv_create(layer, shape, out) sparq_conv_create(GUARDED(LAYER, layer), GUARDED(SHAPE, shape), out)
#define sparq_conv_once(layer, shape, ...) sparq_conv_once(GUARDED(LAYER, layer), GUARDED(SHAPE, shape), __VA_ARGS__)
#define sparq_csc_spmdm(b, ...) sparq_csc_spmdm(GUARDED(MATRIX, b), __VA_ARGS__)
#define sparq_csc_conv(b, image, ...) sparq_csc_conv(GUARDED(MATRIX, b), GUARDED(IMAGE, image), __VA_ARGS__)

#include "reference.h"

static void check_info(const job* j) {
  prepared operator;
  CHECK_OK(j, prepare(j, 1, &operator));
  sparq_operator_info* info = GUARDED(INFO, &(sparq_operator_info){.struct_size = sizeof *info});
  CHECK_OK(j, operator.linear ? sparq_linear_info(operator.linear, 1, info) : sparq_conv_info(operator.conv, info));
  CHECK(info->struct_size == sizeof *info && info->density > 0 && info->density <= 1 && info->bytes > 0);
  CHECK(info->strategy == SPARQ_STRATEGY_DENSE || info->strategy == SPARQ_STRATEGY_SPARSE);
  release(&operator);
}

static void check_output_size(const job* j) {
  int64_t height, width;
  CHECK_OK(j, sparq_conv_output_size(GUARDED(SHAPE, &j->shape), j->p.height, j->p.width, &height, &width));
  CHECK(height == j->output.size[2] && width == j->output.size[3]);
}

static void check_job(const job* j) {
  if (is_layer(j->p.entry) || is_csc(j->p.entry)) run_and_check(j, NULL);
  if (j->p.entry == LINEAR || j->p.entry == CONV) check_info(j);
  if (j->p.entry == CONV) check_output_size(j);
}

static void check_blocks_with_options(void) {
  const uint8_t weights[8] = {0xA9};
  const float scale = 0.5f, input[] = {127, 10}, residual = 100;
  const sparq_layer layer = {.struct_size = sizeof layer, .weight_type = SPARQ_U8, .weights = weights};
  const sparq_nbits nbits = {sizeof nbits, 4, 16, SPARQ_F32, &scale, 1, NULL, 0};
  const sparq_run_options options = {.struct_size = sizeof options, .residual = &residual, .residual_stride = 1};
  sparq_linear* linear;
  float output;
  CHECK(sparq_linear_create_nbits(GUARDED(LAYER, &layer), GUARDED(NBITS, &nbits), 1, 2, &linear) == SPARQ_OK);
  CHECK(sparq_linear_run_with(linear, NULL, 1, input, 2, &output, 1, GUARDED(OPTIONS, &options)) == SPARQ_OK);
  CHECK(output == 173.5f);
  sparq_linear_destroy(linear);
}

int main(void) {
  check_blocks_with_options();
  FOR_EACH_JOB(j, typical, check_job(&j));
  return 0;
}
