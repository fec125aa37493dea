// MACE micro's Gemm, on sparq. C++98, without exceptions or RTTI. The contract is in docs/mace.md.
#ifndef MICRO_OPS_UTILS_GEMM_H_
#define MICRO_OPS_UTILS_GEMM_H_

#include <stdio.h>

#include "sparq_mace.h"

namespace micro {
namespace ops {

template <typename T>
class Gemm;

template <>
class Gemm<mifloat> {
 public:
  // For each of `batch` items, output (rows x cols) = lhs (rows x depth) * rhs (depth x cols), all dense.
  MaceStatus Compute(const mifloat* lhs, const mifloat* rhs, int32_t batch, int32_t rows, int32_t cols, int32_t depth,
                     MatrixMajor lhs_major, MatrixMajor rhs_major, MatrixMajor output_major, bool lhs_batched,
                     bool rhs_batched, mifloat* output) {
#ifdef MACE_ENABLE_BFLOAT16
    typedef uint16_t Element;
#define SPARQ_MACE_GEMM sparq_gemm_bf16
#else
    typedef float Element;
#define SPARQ_MACE_GEMM sparq_gemm_f32
#endif
    const int64_t m = rows, n = cols, k = depth;
    // MatrixMajor and sparq_major have the same values, so the library sees an invalid one and refuses it.
    return ToMaceStatus(SPARQ_MACE_GEMM(
        NULL, batch, m, n, k, 1.0f,
        reinterpret_cast<const Element*>(lhs), static_cast<sparq_major>(lhs_major),
        lhs_major == RowMajor ? k : m, lhs_batched ? m * k : 0,
        reinterpret_cast<const Element*>(rhs), static_cast<sparq_major>(rhs_major),
        rhs_major == RowMajor ? n : k, rhs_batched ? k * n : 0,
        0.0f, reinterpret_cast<Element*>(output), static_cast<sparq_major>(output_major),
        output_major == RowMajor ? n : m, m * n));
#undef SPARQ_MACE_GEMM
  }

  // The same product, given the sizes of the operands as they are stored, in row-major order.
  MaceStatus Compute(const mifloat* lhs, const mifloat* rhs, int32_t batch, int32_t lhs_rows, int32_t lhs_cols,
                     int32_t rhs_rows, int32_t rhs_cols, bool transpose_lhs, bool transpose_rhs, bool transpose_out,
                     bool lhs_batched, bool rhs_batched, mifloat* output) {
    const int32_t depth = transpose_lhs ? lhs_rows : lhs_cols;
    const int32_t rhs_depth = transpose_rhs ? rhs_cols : rhs_rows;
    if (depth != rhs_depth) {
      char message[96];
      snprintf(message, sizeof message, "Gemm::Compute: lhs depth = %d differs from rhs depth = %d",
               static_cast<int>(depth), static_cast<int>(rhs_depth));
      return ToMaceStatus(sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message));
    }
    return Compute(lhs, rhs, batch, transpose_lhs ? lhs_cols : lhs_rows, transpose_rhs ? rhs_rows : rhs_cols, depth,
                   transpose_lhs ? ColMajor : RowMajor, transpose_rhs ? ColMajor : RowMajor,
                   transpose_out ? ColMajor : RowMajor, lhs_batched, rhs_batched, output);
  }
};

}  // namespace ops
}  // namespace micro

#endif  // MICRO_OPS_UTILS_GEMM_H_
