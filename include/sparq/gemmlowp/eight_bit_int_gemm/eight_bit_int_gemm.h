// gemmlowp's EightBitIntGemm, on sparq. The contract is in docs/gemmlowp.md.
// The include guard is the same as gemmlowp's, so that including its header later does nothing.
#ifndef GEMMLOWP_EIGHT_BIT_INT_GEMM_EIGHT_BIT_INT_GEMM_H_
#define GEMMLOWP_EIGHT_BIT_INT_GEMM_EIGHT_BIT_INT_GEMM_H_

#include <sparq.h>

#include <atomic>
#include <cstdint>
#include <cstdio>

namespace gemmlowp {
namespace eight_bit_int_gemm {

// Both settings compute with all eight bits.
enum class BitDepthSetting { A8B8, A5B7 };

// The inline namespace changes the symbol names. Otherwise gemmlowp's library would silently replace these inline
// functions at link time.
inline namespace on_sparq {
namespace detail {

inline std::atomic<int>& max_threads() {
  static std::atomic<int> count(1);
  return count;
}

inline bool accept(BitDepthSetting bit_depth) {
  if (bit_depth == BitDepthSetting::A8B8 || bit_depth == BitDepthSetting::A5B7) return true;
  char message[80];
  std::snprintf(message, sizeof message, "EightBitIntGemm: bit_depth = %d is neither A8B8 nor A5B7",
                static_cast<int>(bit_depth));
  sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message);
  static std::atomic<bool> reported(false);
  if (!reported.exchange(true)) std::fprintf(stderr, "sparq: %s\n", message);
  return false;
}

}  // namespace detail

// c (m x n) = a (m x k) * b (k x n). A matrix is row-major if its transpose flag is set, else column-major.
inline void EightBitIntGemm(bool transpose_a, bool transpose_b, bool transpose_c, int m, int n, int k,
                            const std::uint8_t* a, std::int32_t a_offset, int lda, const std::uint8_t* b,
                            std::int32_t b_offset, int ldb, std::uint8_t* c, std::int32_t c_offset,
                            std::int32_t c_mult_int, std::int32_t c_shift, int ldc, BitDepthSetting bit_depth) {
  if (!detail::accept(bit_depth)) return;
  sparq_eight_bit_int_gemm_q8(detail::max_threads(), transpose_a, transpose_b, transpose_c, m, n, k, a, a_offset, lda,
                              b, b_offset, ldb, c, c_offset, c_mult_int, c_shift, ldc);
}

// The same with float results. Here c_offset is a scale: it multiplies each sum.
inline void EightBitIntGemm(bool transpose_a, bool transpose_b, bool transpose_c, int m, int n, int k,
                            const std::uint8_t* a, std::int32_t a_offset, int lda, const std::uint8_t* b,
                            std::int32_t b_offset, int ldb, float* c, float c_offset, int ldc,
                            BitDepthSetting bit_depth) {
  if (!detail::accept(bit_depth)) return;
  sparq_eight_bit_int_gemm_f(detail::max_threads(), transpose_a, transpose_b, transpose_c, m, n, k, a, a_offset, lda, b,
                             b_offset, ldb, c, c_offset, ldc);
}

// Sets the thread limit for later calls from any thread. The default is 1, and 0 means every usable CPU.
inline void SetMaxNumThreads(int n) { detail::max_threads() = n; }

// Resets the thread limit, as gemmlowp does when it drops its context. Scratch memory belongs to each thread, and is
// kept.
inline void FreePersistentResources() { SetMaxNumThreads(1); }

}  // namespace on_sparq
}  // namespace eight_bit_int_gemm
}  // namespace gemmlowp

#endif  // GEMMLOWP_EIGHT_BIT_INT_GEMM_EIGHT_BIT_INT_GEMM_H_
