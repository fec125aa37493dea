// MACE micro's Gemv, on sparq. C++98, without exceptions or RTTI. The contract is in docs/mace.md.
#ifndef MICRO_OPS_UTILS_GEMV_H_
#define MICRO_OPS_UTILS_GEMV_H_

#include "sparq_mace.h"

namespace micro {
namespace ops {

template <typename T>
class Gemv;

template <>
class Gemv<mifloat> {
 public:
  // For each of `batch` items, output = lhs (lhs_height x lhs_width, row-major) * rhs + bias. The bias may be null.
  MaceStatus Compute(const mifloat* lhs, const mifloat* rhs, const mifloat* bias, int32_t batch, int32_t lhs_height,
                     int32_t lhs_width, bool lhs_batched, bool rhs_batched, mifloat* output) {
#ifdef MACE_ENABLE_BFLOAT16
    const sparq_dtype type = SPARQ_BF16;
#else
    const sparq_dtype type = SPARQ_F32;
#endif
    return ToMaceStatus(
        sparq_mace_gemv(type, lhs, rhs, bias, batch, lhs_height, lhs_width, lhs_batched, rhs_batched, output));
  }
};

}  // namespace ops
}  // namespace micro

#endif  // MICRO_OPS_UTILS_GEMV_H_
