// gemmlowp's single-threaded meta gemm and gemv, on sparq. The contract is in docs/gemmlowp.md.
#ifndef SPARQ_GEMMLOWP_META_LEGACY_SINGLE_THREAD_GEMM_H_
#define SPARQ_GEMMLOWP_META_LEGACY_SINGLE_THREAD_GEMM_H_

#include <sparq.h>

#include <cstdint>

namespace gemmlowp {
namespace meta {

inline void gemm_q8_strided(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m,
                            std::int32_t n, std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset,
                            std::int32_t sum_offset, std::int32_t multiplier, std::int32_t shift, std::uint8_t* result,
                            std::int32_t result_stride) {
  sparq_meta_gemm_q8_strided(scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, sum_offset, multiplier, shift, result,
                             result_stride);
}

inline void gemm_i32_strided(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m,
                             std::int32_t n, std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset,
                             std::int32_t* result, std::int32_t result_stride) {
  sparq_meta_gemm_i32_strided(scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, result, result_stride);
}

inline void gemm_f_strided(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t m,
                           std::int32_t n, std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset,
                           float result_offset, float* result, std::int32_t result_stride) {
  sparq_meta_gemm_f_strided(scratch, lhs, rhs, m, n, k, lhs_offset, rhs_offset, result_offset, result, result_stride);
}

inline void gemv_q8(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t n,
                    std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset, std::int32_t sum_offset,
                    std::int32_t multiplier, std::int32_t shift, std::uint8_t* result) {
  sparq_meta_gemv_q8(scratch, lhs, rhs, n, k, lhs_offset, rhs_offset, sum_offset, multiplier, shift, result);
}

inline void gemv_i32(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t n,
                     std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset, std::int32_t* result) {
  sparq_meta_gemv_i32(scratch, lhs, rhs, n, k, lhs_offset, rhs_offset, result);
}

inline void gemv_f(std::uint8_t* scratch, const std::uint8_t* lhs, const std::uint8_t* rhs, std::int32_t n,
                   std::int32_t k, std::int32_t lhs_offset, std::int32_t rhs_offset, float result_offset,
                   float* result) {
  sparq_meta_gemv_f(scratch, lhs, rhs, n, k, lhs_offset, rhs_offset, result_offset, result);
}

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_LEGACY_SINGLE_THREAD_GEMM_H_
