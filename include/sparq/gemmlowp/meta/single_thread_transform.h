// gemmlowp's transforms on the calling thread, on sparq. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_SINGLE_THREAD_TRANSFORM_H_
#define SPARQ_GEMMLOWP_META_SINGLE_THREAD_TRANSFORM_H_

#include "transform_kernels.h"

namespace gemmlowp {
namespace meta {

namespace sparq_detail {

inline void transform(const sparq_context* context, const float* input, const Quantize& kernel, std::uint8_t* output) {
  sparq_meta_quantize(context, kernel.count, input, kernel.range_min, kernel.range_offset, kernel.range_scale, output);
}

inline void transform(const sparq_context* context, const std::uint8_t* input, const Dequantize& kernel,
                      float* output) {
  sparq_meta_dequantize(context, kernel.count, input, kernel.range_min, kernel.range_offset, kernel.range_scale,
                        output);
}

inline void transform(const sparq_context* context, const std::int32_t* input, const Requantize& kernel,
                      std::uint8_t* output) {
  sparq_meta_requantize(context, kernel.count, input, kernel.input_range_min, kernel.input_range_offset,
                        kernel.input_range_scale, kernel.output_range_min, kernel.output_range_offset,
                        kernel.one_over_output_range_scale, output);
}

inline void transform(const sparq_context* context, const std::uint8_t* input, const MinMax<std::uint8_t>& kernel,
                      std::uint8_t* output) {
  sparq_meta_min_max(context, kernel.count, input, kernel.min, kernel.max, output);
}

inline void transform(const sparq_context* context, const std::uint8_t* input, const BiasAdd<std::uint8_t>& kernel,
                      std::int32_t* output) {
  sparq_meta_bias_add(context, kernel.rows, kernel.count, input, kernel.bias, kernel.input_range_min,
                      kernel.input_range_scale, kernel.bias_range_min, kernel.bias_range_scale, kernel.output_range_min,
                      kernel.output_range_offset, kernel.one_over_output_range_scale, output);
}

// Like gemmlowp, this compiles for any types, and fails only if the call is reached.
template <typename In, typename Kernel, typename Out>
void transform(const sparq_context*, const In*, const Kernel&, Out*) {
  refuse("Transform1D: kernel has no form for this Kernel, InType and OutType");
}

}  // namespace sparq_detail

inline namespace on_sparq {

template <typename Params, int kernel_size>
void Transform1D(const Params& params) {
  sparq_detail::transform(nullptr, params.input, params.kernel, params.output);
}

}  // namespace on_sparq

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_SINGLE_THREAD_TRANSFORM_H_
