// gemmlowp's template product on the calling thread, on sparq. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_SINGLE_THREAD_GEMM_H_
#define SPARQ_GEMMLOWP_META_SINGLE_THREAD_GEMM_H_

#include "quantized_mul_kernels.h"

namespace gemmlowp {
namespace meta {

namespace sparq_detail {

struct Executor {
  // sparq does not use the caller's scratch. The size is not zero, because some callers treat zero as a failure.
  template <typename Params>
  static int EstimateScratchSize(const Params&, int, int, int) {
    return 64;
  }
};

inline bool is_depth(const char* name, int count, int k) {
  if (count == k) return true;
  char message[96];
  std::snprintf(message, sizeof message, "Gemm: %s.count = %d is not k = %d", name, count, k);
  return refuse(message);
}

// Each `describe` fills in `stream`, or refuses.
inline bool describe(const char* name, const std::uint8_t* data, const RowMajorWithSum& given, int k,
                     sparq_meta_stream* stream) {
  *stream = {data, false, given.stride, given.multiplicative_sum_offset, given.additive_sum_offset};
  return is_depth(name, given.count, k);
}

inline bool describe(const char* name, const std::uint8_t* data, const ColumnMajorWithSum& given, int k,
                     sparq_meta_stream* stream) {
  *stream = {data, true, given.stride, given.multiplicative_sum_offset, given.additive_sum_offset};
  return is_depth(name, given.count, k);
}

template <typename In, typename Stream>
bool describe(const char* name, const In*, const Stream&, int, sparq_meta_stream*) {
  char message[96];
  std::snprintf(message, sizeof message, "Gemm: %s is not RowMajorWithSum or ColumnMajorWithSum of uint8_t", name);
  return refuse(message);
}

struct Product {
  const sparq_context* context;
  int m, n, k;
  sparq_meta_stream left, right;

  void into(std::int32_t* result, const QuantizedStaticPreprocessedAsInt32& kernel, const RowMajor& rows) const {
    if (!is_depth("kernel", kernel.count, k)) return;
    sparq_meta_stream_gemm_i32(context, m, n, k, &left, &right, result, rows.stride);
  }

  void into(float* result, const QuantizedStaticPreprocessedAsFloat& kernel, const RowMajor& rows) const {
    if (!is_depth("kernel", kernel.count, k)) return;
    sparq_meta_stream_gemm_f(context, m, n, k, &left, &right, kernel.scale, result, rows.stride);
  }

  void into(std::uint8_t* result, const QuantizedStaticPreprocessed& kernel, const RowMajor& rows) const {
    if (!is_depth("kernel", kernel.count, k)) return;
    sparq_meta_stream_gemm_q8(context, m, n, k, &left, &right, kernel.multiplicative_offset, kernel.rounding_offset,
                              kernel.shift, result, rows.stride);
  }

  // Like gemmlowp, this compiles for any types, and fails only if the call is reached.
  template <typename Out, typename Kernel, typename OutputStream>
  void into(Out*, const Kernel&, const OutputStream&) const {
    refuse("Gemm: fused_kernel has no form for this Kernel, OutType and OutputStream");
  }
};

template <typename Params>
void multiply(const sparq_context* context, const Params& params) {
  Product product = {context, params.m, params.n, params.k, {}, {}};
  if (describe("left_stream", params.lhs, params.left_stream, params.k, &product.left) &&
      describe("right_stream", params.rhs, params.right_stream, params.k, &product.right)) {
    product.into(params.result, params.fused_kernel.kernel, params.fused_kernel.output_stream);
  }
}

}  // namespace sparq_detail

// The inline namespace changes the symbol names. Otherwise gemmlowp's instantiations could replace these at link time.
inline namespace on_sparq {

// sparq chooses its own blocking, so the executor and the kernel sizes have no effect.
class GemmExecutorPackLHS : public sparq_detail::Executor {};
class GemmExecutorPackRHS : public sparq_detail::Executor {};
template <int cache_size = 256 * 1024>
class GemmExecutorPackLHSCacheFriendly : public sparq_detail::Executor {};
template <int cache_size = 256 * 1024>
class GemmExecutorPackRHSCacheFriendly : public sparq_detail::Executor {};

template <typename Executor, typename Params, int kernel_m, int kernel_n, int kernel_k>
void Gemm(const Params& params) {
  sparq_detail::multiply(nullptr, params);
}

}  // namespace on_sparq

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_SINGLE_THREAD_GEMM_H_
