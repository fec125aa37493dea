// ExecuTorch's Cadence convolution operators, on sparq. C++17. The contract is in docs/executorch.md.
#ifndef SPARQ_EXECUTORCH_H_
#define SPARQ_EXECUTORCH_H_

#include "sparq_executorch_conv.h"

// The table of operators, as X(signature, name, overload, channel_last). The operator cadence::NAME.OVERLOAD is
// implemented by sparq::native::NAME_OVERLOAD.
#define SPARQ_EXECUTORCH_OPERATORS(X)                                                    \
  X(TENSORS, quantized_conv2d_nchw, out, false)                                          \
  X(TENSORS, quantized_conv2d_nhwc, out, true)                                           \
  X(TENSORS, quantized_conv1d_ncl, out, false)                                           \
  X(TENSORS, quantized_conv1d_nlc, out, true)                                            \
  X(TENSORS, quantized_depthwise_conv1d_ncl, out, false)                                 \
  X(TENSORS, quantized_depthwise_conv1d_nlc, out, true)                                  \
  X(SCALARS_AND_OFFSET, quantized_conv2d_nhwc, per_tensor_out, true)                     \
  X(SCALARS_AND_OFFSET, quantized_conv1d_nlc, per_tensor_out, true)                      \
  X(SCALARS, quantized_conv2d_nchw, per_tensor_out, false)                               \
  X(SCALARS, quantized_conv1d_ncl, per_tensor_out, false)                                \
  X(SCALARS, quantized_depthwise_conv1d_ncl, per_tensor_out, false)                      \
  X(SCALARS, quantized_depthwise_conv1d_nlc, per_tensor_out, true)                       \
  X(SCALARS, quantized_conv2d_depthwise_nhwc, out, true)                                 \
  X(SCALARS, quantized_conv2d_nchw_asym8sxsym8s_asym8s, per_tensor_out, false)           \
  X(SCALARS, quantized_conv2d_nchw_asym8uxsym8u_asym8u, per_tensor_out, false)           \
  X(SCALARS, quantized_conv2d_nchw_dilated_asym8sxsym8s_asym8s, per_tensor_out, false)   \
  X(SCALARS, quantized_conv2d_nchw_dilated_asym8uxsym8u_asym8u, per_tensor_out, false)   \
  X(SCALARS, quantized_conv2d_nchw_depthwise_asym8sxsym8s_asym8s, per_tensor_out, false) \
  X(SCALARS, quantized_conv2d_nchw_depthwise_asym8uxsym8u_asym8u, per_tensor_out, false) \
  X(SCALARS, quantized_conv2d_nhwc_asym8sxsym8s_asym8s, per_tensor_out, true)            \
  X(SCALARS, quantized_conv2d_nhwc_asym8uxsym8u_asym8u, per_tensor_out, true)            \
  X(SCALARS, quantized_conv2d_nhwc_dilated_asym8sxsym8s_asym8s, per_tensor_out, true)    \
  X(SCALARS, quantized_conv2d_nhwc_dilated_asym8uxsym8u_asym8u, per_tensor_out, true)    \
  X(SCALARS, quantized_conv2d_nhwc_depthwise_asym8sxsym8s_asym8s, per_tensor_out, true)  \
  X(SCALARS, quantized_conv2d_nhwc_depthwise_asym8uxsym8u_asym8u, per_tensor_out, true)  \
  X(FLOAT, conv1d, out, false)                                                           \
  X(FLOAT, conv2d, out, false)

// Code generated from functions.yaml declares the kernels itself, so one source file must emit their symbols.
#if !defined(SPARQ_EXECUTORCH_EMIT_KERNELS)
#define SPARQ_KERNEL inline
#elif defined(_MSC_VER)
#define SPARQ_KERNEL __declspec(dllexport) inline
#else
#define SPARQ_KERNEL [[gnu::used]] inline
#endif

// Every signature starts with the first list of parameters. A quantized operator continues with one of the other two.
#define SPARQ_CONV_PARAMETERS                                                                                   \
  KernelRuntimeContext& ctx, const Tensor& input, const Tensor& weight, const Tensor& bias, IntArrayRef stride, \
      IntArrayRef padding, IntArrayRef dilation, int64_t groups
#define SPARQ_TENSOR_PARAMETERS(ZeroPoint)                                                                  \
  int64_t in_zero_point, const ZeroPoint& weight_zero_point, const Tensor& bias_scale, double output_scale, \
      int64_t output_zero_point, const Tensor& /*out_multiplier*/, const Tensor& /*out_shift*/
#define SPARQ_SCALAR_PARAMETERS                                                             \
  int64_t in_zero_point, int64_t weight_zero_point, double bias_scale, double output_scale, \
      int64_t output_zero_point, int64_t /*out_multiplier*/, int64_t /*out_shift*/

#define SPARQ_OPERANDS(channel_last) {input, weight, bias, stride, padding, dilation, groups, channel_last, out}
#define SPARQ_CONVOLVE(how, channel_last, rounding, ...)                                                          \
  finish(ctx,                                                                                                     \
         convolve_##how(SPARQ_OPERANDS(channel_last), {in_zero_point, output_scale, output_zero_point, rounding}, \
                        __VA_ARGS__),                                                                             \
         out)

#define SPARQ_DEFINE_TENSORS(function, channel_last)                                                                  \
  SPARQ_KERNEL Tensor& function(SPARQ_CONV_PARAMETERS, SPARQ_TENSOR_PARAMETERS(OptionalTensor), Tensor& out) {        \
    return SPARQ_CONVOLVE(with_tensors, channel_last, SPARQ_ROUND_EVEN, weight_zero_point, false, bias_scale);        \
  }
#define SPARQ_DEFINE_SCALARS(function, channel_last)                                                    \
  SPARQ_KERNEL Tensor& function(SPARQ_CONV_PARAMETERS, SPARQ_SCALAR_PARAMETERS, Tensor& out) {          \
    return SPARQ_CONVOLVE(with_scalars, channel_last, SPARQ_ROUND_EVEN, weight_zero_point, bias_scale); \
  }
#define SPARQ_DEFINE_SCALARS_AND_OFFSET(function, channel_last)                                         \
  SPARQ_KERNEL Tensor& function(SPARQ_CONV_PARAMETERS, SPARQ_SCALAR_PARAMETERS,                         \
                                const OptionalTensor& /*offset*/, Tensor& out) {                        \
    return SPARQ_CONVOLVE(with_scalars, channel_last, SPARQ_ROUND_EVEN, weight_zero_point, bias_scale); \
  }
#define SPARQ_DEFINE_FLOAT(function, channel_last)                         \
  SPARQ_KERNEL Tensor& function(SPARQ_CONV_PARAMETERS, Tensor& out) {      \
    return finish(ctx, convolve_float(SPARQ_OPERANDS(channel_last)), out); \
  }
#define SPARQ_DEFINE(signature, name, overload, channel_last) SPARQ_DEFINE_##signature(name##_##overload, channel_last)

// ExecuTorch's generator inserts `native` into a kernel_name.
namespace sparq::native {

using namespace executorch_conv;

SPARQ_EXECUTORCH_OPERATORS(SPARQ_DEFINE)

// The two operators from before release 1.0, which round ties away from zero.
SPARQ_KERNEL void quantized_conv_out(SPARQ_CONV_PARAMETERS, SPARQ_TENSOR_PARAMETERS(Tensor), bool channel_last,
                                     Tensor& out) {
  SPARQ_CONVOLVE(with_tensors, channel_last, SPARQ_ROUND_AWAY, weight_zero_point, true, bias_scale);
}

SPARQ_KERNEL void quantized_conv_per_tensor_out(SPARQ_CONV_PARAMETERS, SPARQ_SCALAR_PARAMETERS, bool channel_last,
                                                Tensor& out) {
  SPARQ_CONVOLVE(with_scalars, channel_last, SPARQ_ROUND_AWAY, weight_zero_point, bias_scale);
}

}  // namespace sparq::native

#undef SPARQ_KERNEL
#undef SPARQ_CONV_PARAMETERS
#undef SPARQ_TENSOR_PARAMETERS
#undef SPARQ_SCALAR_PARAMETERS
#undef SPARQ_OPERANDS
#undef SPARQ_CONVOLVE
#undef SPARQ_DEFINE_TENSORS
#undef SPARQ_DEFINE_SCALARS
#undef SPARQ_DEFINE_SCALARS_AND_OFFSET
#undef SPARQ_DEFINE_FLOAT
#undef SPARQ_DEFINE

#endif  // SPARQ_EXECUTORCH_H_
