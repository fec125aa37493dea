// The implementation of the operators in sparq_executorch.h. It checks the tensors against each other, and passes them
// to sparq_conv_once, which checks the rest.
#ifndef SPARQ_EXECUTORCH_CONV_H_
#define SPARQ_EXECUTORCH_CONV_H_

#include <executorch/runtime/kernel/kernel_includes.h>
#include <sparq.h>

#include <atomic>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <utility>

namespace sparq {

// The context that all later operator calls use. Null means the calling thread alone. You keep ownership of the
// context.
inline std::atomic<sparq_context*> executorch_context{nullptr};

namespace executorch_conv {

using ::executorch::aten::IntArrayRef;
using ::executorch::aten::ScalarType;
using ::executorch::aten::Tensor;
using ::executorch::runtime::Error;
using ::executorch::runtime::KernelRuntimeContext;
// This is std::optional, or ExecuTorch's own class in its releases of 2024.
using OptionalTensor = ::executorch::aten::optional<Tensor>;

struct Operands {
  const Tensor& input;
  const Tensor& weight;
  const Tensor& bias;
  IntArrayRef stride, padding, dilation;
  int64_t groups;
  bool channel_last;
  const Tensor& out;
};

struct Quantization {
  int64_t input_zero_point;
  double output_scale;
  int64_t output_zero_point;
  sparq_rounding rounding;
};

inline sparq_status refuse(const char* name, int64_t value, const char* rule) {
  char message[160];
  std::snprintf(message, sizeof message, "%s = %" PRId64 ": %s", name, value, rule);
  return sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message);
}

inline sparq_status refuse_dtype(const char* name, const Tensor& tensor, const char* rule) {
  char message[160];
  std::snprintf(message, sizeof message, "%s has dtype %s: %s", name,
                ::executorch::runtime::toString(tensor.scalar_type()), rule);
  return sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message);
}

// The operators require every tensor's data, but sparq_conv_once would take a null bias to mean that there is none.
inline sparq_status require_data(const char* name, const Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.const_data_ptr()) return SPARQ_OK;
  char message[160];
  std::snprintf(message, sizeof message, "%s has null data, but is not empty", name);
  return sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message);
}

inline bool fits_int32(int64_t value) { return value == static_cast<int32_t>(value); }

// Returns the height (axis 0) or the width (axis 1) of a tensor whose `rank` spatial sizes start at `first`. A conv1d
// has a height of 1.
inline int64_t extent(const Tensor& tensor, int64_t first, int64_t rank, int axis) {
  return axis + rank < 2 ? 1 : tensor.size(first + axis + rank - 2);
}

// Operators take the output's size from `out`, so the trailing padding is whatever gives that size.
inline sparq_status describe_axis(const Operands& op, int axis, int64_t input, int64_t output,
                                  sparq_conv_shape& shape) {
  const size_t from_end = 2 - axis;
  const int64_t stride = op.stride[op.stride.size() - from_end];
  const int64_t padding = op.padding[op.padding.size() - from_end];
  const int64_t dilation = op.dilation[op.dilation.size() - from_end];
  if (!fits_int32(stride)) return refuse("stride", stride, "must fit 32 bits");
  if (!fits_int32(padding)) return refuse("padding", padding, "must fit 32 bits");
  if (!fits_int32(dilation)) return refuse("dilation", dilation, "must fit 32 bits");
  const int64_t trailing = (output - 1) * stride + (shape.kernel[axis] - 1) * dilation + 1 - input - padding;
  const bool symmetric = padding >= trailing && padding < trailing + stride;
  shape.stride[axis] = stride;
  shape.dilation[axis] = dilation;
  shape.padding[axis] = padding;
  shape.padding[2 + axis] = symmetric ? padding : trailing;
  return SPARQ_OK;
}

// The caller has already set the types and the quantization of `layer`.
inline sparq_status convolve(const Operands& op, sparq_layer layer) {
  const ScalarType type = op.out.scalar_type();
  if (op.input.scalar_type() != type) return refuse_dtype("input", op.input, "must be that of out");
  if (op.weight.scalar_type() != type && layer.weight_type == layer.output_type) {
    return refuse_dtype("weight", op.weight, "must be that of out, or Char if that is Short");
  }
  if (op.bias.scalar_type() != (type == ScalarType::Float ? type : ScalarType::Int)) {
    return refuse_dtype("bias", op.bias, "must be Int for quantized operators, else Float");
  }

  const int64_t dims = op.input.dim(), rank = dims - 2;
  const bool taps_first = op.channel_last && op.weight.dim() == dims - 1;
  if (rank != 1 && rank != 2) return refuse("input.dim()", dims, "must be 3 or 4");
  if (op.out.dim() != dims) return refuse("out.dim()", op.out.dim(), "must be that of input");
  if (op.weight.dim() != dims && !taps_first) return refuse("weight.dim()", op.weight.dim(), "must be that of input");
  for (const auto& [name, values] :
       {std::pair{"stride.size()", op.stride}, {"padding.size()", op.padding}, {"dilation.size()", op.dilation}}) {
    const auto count = static_cast<int64_t>(values.size());
    if (count < rank || count > 2) return refuse(name, count, "must be 2, or 1 for conv1d");
  }

  const int64_t channel_axis = op.channel_last ? dims - 1 : 1, first_spatial = op.channel_last ? 1 : 2;
  sparq_conv_shape shape{};
  shape.struct_size = sizeof shape;
  shape.layout = taps_first ? SPARQ_NHWC_DEPTHWISE : op.channel_last ? SPARQ_NHWC : SPARQ_NCHW;
  shape.in_channels = op.input.size(channel_axis);
  shape.out_channels = op.weight.size(taps_first ? rank : 0);
  shape.groups = op.groups;
  const int64_t batch = op.input.size(0), group_channels = taps_first ? 1 : op.weight.size(channel_axis);
  if (op.groups < 1 || !fits_int32(op.groups) || op.groups * group_channels != shape.in_channels) {
    return refuse("groups", op.groups, "must be the input's channels over the weight's, and at least 1");
  }
  if (op.out.size(0) != batch) return refuse("out's batch", op.out.size(0), "must be that of input");
  if (op.out.size(channel_axis) != shape.out_channels) {
    return refuse("out's channels", op.out.size(channel_axis), "must be the weight's output channels");
  }
  if (op.bias.numel() != shape.out_channels) {
    return refuse("bias.numel()", op.bias.numel(), "must be the weight's output channels");
  }
  if (op.out.numel() == 0) return SPARQ_OK;
  for (const auto& [name, tensor] :
       {std::pair{"input", &op.input}, {"weight", &op.weight}, {"bias", &op.bias}, {"out", &op.out}}) {
    if (const sparq_status status = require_data(name, *tensor)) return status;
  }

  int64_t input[2];
  for (int axis = 0; axis < 2; ++axis) {
    input[axis] = extent(op.input, first_spatial, rank, axis);
    shape.kernel[axis] = extent(op.weight, taps_first ? 0 : first_spatial, rank, axis);
    shape.stride[axis] = shape.dilation[axis] = 1;
    if (axis + rank < 2) continue;
    const sparq_status status = describe_axis(op, axis, input[axis], extent(op.out, first_spatial, rank, axis), shape);
    if (status != SPARQ_OK) return status;
  }

  layer.struct_size = sizeof layer;
  layer.weights = op.weight.const_data_ptr();
  layer.bias = op.bias.const_data_ptr();
  return sparq_conv_once(&layer, &shape, executorch_context, batch, input[0], input[1], op.input.const_data_ptr(),
                         op.out.mutable_data_ptr());
}

inline sparq_status convolve_float(Operands op) {
  if (op.out.scalar_type() != ScalarType::Float) return refuse_dtype("out", op.out, "must be Float");
  if (op.input.dim() == 3) {
    // Unlike the quantized operators, the stock conv1d reads the first element.
    for (IntArrayRef* values : {&op.stride, &op.padding, &op.dilation}) {
      if (values->size() == 2) *values = values->slice(0, 1);
    }
  }
  sparq_layer layer{};
  layer.input_type = layer.weight_type = layer.output_type = SPARQ_F32;
  return convolve(op, layer);
}

inline sparq_status convolve_quantized(const Operands& op, const Quantization& quantization,
                                       const int32_t* weight_zero_points, size_t weight_zero_point_count,
                                       const float* scales, size_t scale_count) {
  const ScalarType type = op.out.scalar_type();
  if (type != ScalarType::Byte && type != ScalarType::Char && type != ScalarType::Short) {
    return refuse_dtype("out", op.out, "must be Byte, Char or Short");
  }
  // The stock kernels narrow the activations' zero points to the element type.
  const auto narrow = [type](int64_t zero_point) -> int32_t {
    if (type == ScalarType::Short) return static_cast<int16_t>(zero_point);
    return type == ScalarType::Byte ? static_cast<uint8_t>(zero_point) : static_cast<int8_t>(zero_point);
  };
  sparq_layer layer{};
  layer.input_type = type == ScalarType::Byte ? SPARQ_U8 : type == ScalarType::Char ? SPARQ_I8 : SPARQ_I16;
  layer.weight_type = layer.output_type = layer.input_type;
  // With mixed types, the stock kernels narrow the weights' zero point too.
  int32_t narrowed;
  if (type == ScalarType::Short && op.weight.scalar_type() == ScalarType::Char) {
    layer.weight_type = SPARQ_I8;
    if (weight_zero_points && weight_zero_point_count == 1) {
      narrowed = static_cast<int8_t>(*weight_zero_points);
      weight_zero_points = &narrowed;
    }
  }
  layer.input_zero_point = narrow(quantization.input_zero_point);
  layer.output_zero_point = narrow(quantization.output_zero_point);
  layer.weight_zero_points = weight_zero_points;
  layer.weight_zero_point_count = weight_zero_point_count;
  layer.scales = scales;
  layer.scale_count = scale_count;
  layer.output_scale = static_cast<float>(quantization.output_scale);
  layer.rounding = quantization.rounding;
  return convolve(op, layer);
}

inline sparq_status convolve_with_scalars(const Operands& op, const Quantization& quantization,
                                          int64_t weight_zero_point, double bias_scale) {
  const auto zero_point = static_cast<int32_t>(weight_zero_point);
  const auto scale = static_cast<float>(bias_scale);
  return convolve_quantized(op, quantization, &zero_point, 1, &scale, 1);
}

// An absent `weight_zero_point` is 0. The oldest operator reads only the first of several.
inline sparq_status convolve_with_tensors(const Operands& op, const Quantization& quantization,
                                          const OptionalTensor& weight_zero_point, bool first_zero_point_only,
                                          const Tensor& bias_scale) {
  const int32_t* zero_points = nullptr;
  size_t zero_point_count = 0;
  if (weight_zero_point.has_value()) {
    const Tensor& given = weight_zero_point.value();
    if (given.scalar_type() != ScalarType::Int) return refuse_dtype("weight_zero_point", given, "must be Int");
    if (given.numel() == 0) return refuse("weight_zero_point.numel()", 0, "must be at least 1");
    if (const sparq_status status = require_data("weight_zero_point", given)) return status;
    zero_points = given.const_data_ptr<int32_t>();
    zero_point_count = first_zero_point_only ? 1 : static_cast<size_t>(given.numel());
  }
  if (bias_scale.scalar_type() != ScalarType::Float) return refuse_dtype("bias_scale", bias_scale, "must be Float");
  if (const sparq_status status = require_data("bias_scale", bias_scale)) return status;
  return convolve_quantized(op, quantization, zero_points, zero_point_count, bias_scale.const_data_ptr<float>(),
                            static_cast<size_t>(bias_scale.numel()));
}

inline Tensor& finish(KernelRuntimeContext& ctx, sparq_status status, Tensor& out) {
  if (status != SPARQ_OK) {
    ET_LOG(Error, "sparq: %s", sparq_last_error());
    ctx.fail(status == SPARQ_OUT_OF_MEMORY ? Error::MemoryAllocationFailed : Error::InvalidArgument);
  }
  return out;
}

}  // namespace executorch_conv
}  // namespace sparq

#endif  // SPARQ_EXECUTORCH_CONV_H_
