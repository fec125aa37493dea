/* Takes a job through its entry point. */
#ifndef SPARQ_TEST_CALL_H
#define SPARQ_TEST_CALL_H

#include "job.h"

#include <sparq/libxsmm/libxsmm_spmdm.h>

/* What an entry point makes ahead of its runs. */
typedef struct {
  sparq_linear* linear;
  sparq_conv* conv;
  libxsmm_spmdm_handle handle;
  libxsmm_CSR_sparseslice* slices;
} prepared;

/* gemmlowp's 8-bit output stage. */
enum { SUM_OFFSET = 1000, MULTIPLIER = 3, SHIFT = 12 };

#define CHECK_OK(j, ...) CHECK_MSG((__VA_ARGS__) == SPARQ_OK, "%s: %s", (j)->name, sparq_last_error())

/* For calls that return nothing, after the message was cleared. */
static inline sparq_status status_of_message(void) {
  const char* message = sparq_last_error();
  return !*message ? SPARQ_OK : strstr(message, "out of memory") ? SPARQ_OUT_OF_MEMORY : SPARQ_INTERNAL_ERROR;
}

/* `threads` guides spmdm's blocks. Release `out` whatever the status. */
static inline sparq_status prepare(const job* j, int threads, prepared* out) {
  const problem* p = &j->p;
  memset(out, 0, sizeof *out);
  if (p->entry == LINEAR) return sparq_linear_create(&j->layer, p->outputs, p->channels, &out->linear);
  if (p->entry == CONV) return sparq_conv_create(&j->layer, &j->shape, &out->conv);
  if (p->entry != SPMDM) return SPARQ_OK;
  sparq_set_last_error(SPARQ_OK, "");
  libxsmm_spmdm_init(p->outputs, p->width, p->channels, threads, &out->handle, &out->slices);
  const char trans = "NT"[p->transposed[1]];
  for (int block = 0; block < libxsmm_spmdm_get_num_createSparseSlice_blocks(&out->handle); block++) {
    if (p->weight_type == SPARQ_F32)
      libxsmm_spmdm_createSparseSlice_fp32_thread(&out->handle, trans, j->weights.data, out->slices, block, 0, 1);
    else
      libxsmm_spmdm_createSparseSlice_bfloat16_thread(&out->handle, trans, j->weights.data, out->slices, block, 0, 1);
  }
  return status_of_message();
}

static inline void release(prepared* operator) {
  sparq_linear_destroy(operator->linear);
  sparq_conv_destroy(operator->conv);
  libxsmm_spmdm_destroy(&operator->handle);
}

static inline sparq_status call_spmdm(const job* j, const prepared* operator, float * c) {
  const char transb = "TN"[j->p.transposed[0]], transc = "TN"[j->p.transposed[2]];
  const float beta = j->p.accumulate;
  const libxsmm_bfloat16 short_beta = bf16_from_float(beta);
  const libxsmm_spmdm_handle* handle = &operator->handle;
  sparq_set_last_error(SPARQ_OK, "");
  for (int block = 0; block < libxsmm_spmdm_get_num_compute_blocks(handle); block++) {
    if (j->p.input_type == SPARQ_F32)
      libxsmm_spmdm_compute_fp32_thread(handle, 'N', transb, NULL, operator->slices, j->input.data, transc, &beta, c,
                                        block, 0, 1);
    else
      libxsmm_spmdm_compute_bfloat16_thread(handle, 'N', transb, NULL, operator->slices, j->input.data, transc,
                                            &short_beta, c, block, 0, 1);
  }
  return status_of_message();
}

static inline sparq_status call_gemmlowp(const job* j, int threads, void* c) {
  const problem* p = &j->p;
  const uint8_t *a = j->input.data, *b = j->weights.data;
  const int32_t m = p->width, n = p->outputs, k = p->channels, ldc = j->output.line_step;
  const int32_t a_offset = -j->input_zero_point, b_offset = -p->weight_zero_point;
  const float scale = n ? get(&j->scales, AT(0)) : 0;
  if (p->entry == EIGHT_BIT) {
#define OPERANDS                                                                                                \
  threads, !p->transposed[0], p->transposed[1], !p->transposed[2], m, n, k, a, a_offset, j->input.line_step, b, \
      b_offset, j->weights.line_step, c
    if (p->output_type == SPARQ_F32) return sparq_eight_bit_int_gemm_f(OPERANDS, scale, ldc);
    return sparq_eight_bit_int_gemm_q8(OPERANDS, SUM_OFFSET, MULTIPLIER, SHIFT, ldc);
#undef OPERANDS
  }
#define META_CALL(stage, ...)                                                                                          \
  (p->entry == META ? (m == 1 ? sparq_meta_multi_thread_gemv_##stage(NULL, threads, NULL, a, b, n, k, __VA_ARGS__)     \
                              : sparq_meta_multi_thread_gemm_##stage(NULL, threads, NULL, a, b, m, n, k, __VA_ARGS__)) \
   : m == 1         ? sparq_meta_gemv_##stage(NULL, a, b, n, k, __VA_ARGS__)                                           \
                    : sparq_meta_gemm_##stage##_strided(NULL, a, b, m, n, k, __VA_ARGS__, ldc))
  if (p->output_type == SPARQ_I32) return META_CALL(i32, a_offset, b_offset, c);
  if (p->output_type == SPARQ_F32) return META_CALL(f, a_offset, b_offset, scale, c);
  return META_CALL(q8, a_offset, b_offset, SUM_OFFSET, MULTIPLIER, SHIFT, c);
#undef META_CALL
}

/* `output` is laid out like the job's own. gemmlowp takes no context, and is given two threads in place of one. */
static inline sparq_status call(const job* j, const prepared* operator, sparq_context * context, void* output) {
  const problem* p = &j->p;
  const tensor *x = &j->input, *w = &j->weights, *y = &j->output;
  const sparq_block block = {0, p->batch * y->size[2] * y->size[3], 0, p->outputs};
  const sparq_csc_image image = {sizeof image,
                                 p->batch,
                                 p->channels,
                                 {p->height, p->width},
                                 {y->size[2], y->size[3]},
                                 {p->stride[0], p->stride[1]},
                                 {p->padding[0], p->padding[1]},
                                 j->input_zero_point};
  switch (p->entry) {
    case GEMM:
#define OPERANDS                                                                                                \
  context, p->batch, p->width, p->outputs, p->channels, 1, x->data, p->transposed[0], x->line_step, x->step[0], \
      w->data, !p->transposed[1], w->line_step, 0, p->accumulate, output, p->transposed[2], y->line_step, y->step[0]
      return p->input_type == SPARQ_F32 ? sparq_gemm_f32(OPERANDS) : sparq_gemm_bf16(OPERANDS);
#undef OPERANDS
    case SPMDM: return call_spmdm(j, operator, output);
    case CSC: return sparq_csc_spmdm(&j->csc, &block, x->data, x->line_step, p->accumulate, output, y->line_step);
    case CSC_CONV: return sparq_csc_conv(&j->csc, &image, &block, x->data, p->accumulate, output, y->line_step);
    case LINEAR:
      return sparq_linear_run(operator->linear, context, p->width, x->data, x->line_step, output, y->line_step);
    case CONV: return sparq_conv_run(operator->conv, context, p->batch, p->height, p->width, x->data, output);
    case CONV_ONCE:
      return sparq_conv_once(&j->layer, &j->shape, context, p->batch, p->height, p->width, x->data, output);
    default: return call_gemmlowp(j, context ? 2 : 1, output);
  }
}

/* Prepares, runs into the job's own output, and releases. */
static inline sparq_status run(const job* j, sparq_context* context) {
  prepared operator;
  sparq_status status = prepare(j, context ? 7 : 1, &operator);
  if (status == SPARQ_OK) status = call(j, &operator, context, j->output.data);
  release(&operator);
  return status;
}

#endif
