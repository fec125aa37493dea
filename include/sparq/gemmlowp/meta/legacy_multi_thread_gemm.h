// gemmlowp's threaded meta gemm, on sparq. It includes all 18 meta functions. The contract is in docs/gemmlowp.md.
#ifndef SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_GEMM_H_
#define SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_GEMM_H_

#include <sparq.h>

#include <cstdint>

#include "legacy_multi_thread_gemv.h"

namespace gemmlowp {
namespace meta {

inline std::int32_t gemm_q8_scratch(std::int32_t m, std::int32_t n, std::int32_t k, std::int32_t max_threads) {
  return sparq_meta_gemm_q8_scratch(m, n, k, max_threads);
}

inline std::int32_t gemm_i32_scratch(std::int32_t m, std::int32_t n, std::int32_t k, std::int32_t max_threads) {
  return sparq_meta_gemm_i32_scratch(m, n, k, max_threads);
}

inline std::int32_t gemm_f_scratch(std::int32_t m, std::int32_t n, std::int32_t k, std::int32_t max_threads) {
  return sparq_meta_gemm_f_scratch(m, n, k, max_threads);
}

inline void multi_thread_gemm_q8(WorkersPool* pool, std::int32_t max_threads, std::uint8_t* scratch,
                                 const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m, std::int32_t n,
                                 std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset,
                                 std::int32_t sum_offset, std::int32_t multiplier, std::int32_t shift,
                                 std::uint8_t* result) {
  sparq_meta_multi_thread_gemm_q8(pool, max_threads, scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, sum_offset,
                                  multiplier, shift, result);
}

inline void multi_thread_gemm_i32(WorkersPool* pool, std::int32_t max_threads, std::uint8_t* scratch,
                                  const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m, std::int32_t n,
                                  std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset,
                                  std::int32_t* result) {
  sparq_meta_multi_thread_gemm_i32(pool, max_threads, scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, result);
}

inline void multi_thread_gemm_f(WorkersPool* pool, std::int32_t max_threads, std::uint8_t* scratch,
                                const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m, std::int32_t n,
                                std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset, float result_offset,
                                float* result) {
  sparq_meta_multi_thread_gemm_f(pool, max_threads, scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, result_offset,
                                 result);
}

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_GEMM_H_
