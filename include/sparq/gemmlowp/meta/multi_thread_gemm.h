// gemmlowp's template product on the host's pool, on sparq. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_MULTI_THREAD_GEMM_H_
#define SPARQ_GEMMLOWP_META_MULTI_THREAD_GEMM_H_

#include "multi_thread_common.h"
#include "single_thread_gemm.h"

namespace gemmlowp {
namespace meta {

inline namespace on_sparq {

template <typename Context, typename Executor, typename Params, int kernel_m, int kernel_n, int kernel_k>
void MultiThreadGemm(Context* context, const Params& params) {
  if (context) {
    sparq_detail::multiply(sparq_detail::Threads<Context>(*context).get(), params);
  } else {
    sparq_detail::refuse("MultiThreadGemm: context is null");
  }
}

}  // namespace on_sparq

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_MULTI_THREAD_GEMM_H_
