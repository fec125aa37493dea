// gemmlowp's transforms on the host's pool, on sparq. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_MULTI_THREAD_TRANSFORM_H_
#define SPARQ_GEMMLOWP_META_MULTI_THREAD_TRANSFORM_H_

#include "multi_thread_common.h"
#include "single_thread_transform.h"

namespace gemmlowp {
namespace meta {

inline namespace on_sparq {

template <typename Context, typename Params, int kernel_size>
void MultiThreadTransform1D(Context* context, const Params& params) {
  if (context) {
    sparq_detail::transform(sparq_detail::Threads<Context>(*context).get(), params.input, params.kernel, params.output);
  } else {
    sparq_detail::refuse("MultiThreadTransform1D: context is null");
  }
}

}  // namespace on_sparq

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_MULTI_THREAD_TRANSFORM_H_
