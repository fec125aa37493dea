#include "layer_kernel.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "broadcast.h"

namespace sparq_ep {
namespace {

// Computes the layer into an output without gaps. The residual is null, or lies as the output does.
using ComputeLayer = std::function<void(void* output, const float* residual)>;

// The layer's result plus a residual, where one of the two is broadcast to the output's `shape`.
void add_broadcast(const Layer& layer, const Shape& product, const Tensor& residual, const Shape& shape, float* output,
                   const ComputeLayer& compute) {
  const size_t rank = shape.size();
  const Strided<float> to{output, broadcast_strides(shape, rank)};
  const Strided<const float> addend{residual.floats(), broadcast_strides(residual.shape, rank)};
  const int64_t count = element_count(product);
  if (count == element_count(shape)) {
    copy(shape, to, addend);
    return compute(output, output);
  }

  const auto result = scratch<float>(count);
  const Shape strides = broadcast_strides(product, rank);
  if (!layer.has_activation) {
    compute(result.get(), nullptr);
    return add(shape, to, {result.get(), strides}, addend);
  }

  // The activation follows the sum, so each repeat needs a run of its own. Only misleading hints lead here.
  const Shape slice = with_rank(product, rank);
  Shape repeats = shape;
  for (size_t axis = 0; axis < rank; axis++) repeats[axis] /= slice[axis];
  for (int64_t repeat = 0; repeat < element_count(repeats); repeat++) {
    copy(slice, {result.get(), strides}, {addend.data + offset_of(repeat, repeats, addend.strides), addend.strides});
    compute(result.get(), result.get());
    copy(slice, {output + offset_of(repeat, repeats, to.strides), to.strides}, {result.get(), strides});
  }
}

// Under auto_pad, gives the images whatever padding their size needs beyond the layer's own.
void pad_images(const Layer& layer, Tensor& x, sparq::Size& size) {
  const sparq_conv_shape& shape = *layer.shape;
  const auto missing = [&](size_t axis, int64_t length) {
    const auto needed = same_padding(layer.auto_pad, length, shape.kernel[axis], shape.stride[axis]);
    return std::array<int64_t, 2>{needed[0] - shape.padding[axis], needed[1] - shape.padding[axis + 2]};
  };
  const auto [top, bottom] = missing(0, size.height);
  const auto [left, right] = missing(1, size.width);
  if (top + bottom + left + right == 0) return;

  const sparq::Size padded{size.height + top + bottom, size.width + left + right};
  const int64_t pixel_channels = shape.layout == SPARQ_NHWC ? shape.in_channels : 1;
  const int64_t planes = x.shape[0] * shape.in_channels / pixel_channels;
  const size_t bytes = pixel_channels * element_bytes(x.type);
  x.count = planes * padded.height * padded.width * pixel_channels;
  x.storage = scratch<char>(x.count * element_bytes(x.type));
  for (int64_t plane = 0; plane < planes; plane++) {
    char* to = x.storage.get() + plane * padded.height * padded.width * bytes;
    const char* from = static_cast<const char*>(x.data) + plane * size.height * size.width * bytes;
    std::memset(to, layer.input_zero_point, padded.height * padded.width * bytes);
    for (int64_t row = 0; row < size.height; row++) {
      std::memcpy(to + ((row + top) * padded.width + left) * bytes, from + row * size.width * bytes,
                  size.width * bytes);
    }
  }
  x.data = x.storage.get();
  size = padded;
}

Tensor read_scalar(const Call& call, const Port& port, const char* name) {
  Tensor tensor = call.input(port);
  check_shape(tensor.count == 1, name, tensor.shape, "is not that of one number");
  return tensor;
}

}  // namespace

void LayerKernel::connect(const Connector& connector) {
  for (Port* port : {&input, &input_scale, &input_zero_point, &residual}) connector.input(*port);
  for (Step& step : steps) {
    if (step.attention) step.attention->connect(connector);
    else connector.output(step.output);
  }
  steps.erase(std::remove_if(steps.begin(), steps.end(), [](const Step& step) { return !step.output; }), steps.end());
}

void LayerKernel::run(const Call& call) const {
  if (steps.empty()) return;
  if (steps[0].layer.shape) run_conv(call, call.input(input));
  else run_linear(call, call.input(input));
}

// `product` is the shape of the layer's own result, which a bias or a residual may enlarge.
template <typename Work>
void LayerKernel::write_output(const Call& call, const Step& step, Tensor& x, Shape product,
                               const Work& compute) const {
  product = with_rank(std::move(product), step.layer.bias_rank);
  Tensor addend = residual ? call.input(residual) : Tensor();
  const Shape shape = broadcast(product, addend.shape, "residual");
  void* output = call.output<void>(step.output, shape);
  const size_t count = element_count(shape), bytes = count * element_bytes(step.layer.output_type);
  keep_apart(x, output, bytes);
  if (count == 0) return;
  if (!residual) return compute(output, nullptr);

  const bool is_whole = addend.count == count && static_cast<size_t>(element_count(product)) == count;
  if (!is_whole || addend.data != output) keep_apart(addend, output, bytes);
  if (is_whole) return compute(output, addend.floats());
  add_broadcast(step.layer, product, addend, shape, static_cast<float*>(output), std::cref(compute));
}

void LayerKernel::run_conv(const Call& call, Tensor x) const {
  const Step& step = steps[0];
  const Layer& layer = step.layer;
  // An image of one dimension has no axis for its height.
  const bool is_channels_last = layer.shape->layout == SPARQ_NHWC, has_height = layer.rank == 4;
  const size_t channel_axis = is_channels_last ? layer.rank - 1 : 1, width_axis = layer.rank - 1 - is_channels_last;
  const bool fits = x.shape.size() == layer.rank && x.shape[channel_axis] == layer.shape->in_channels;
  check_shape(fits, "input", x.shape, "does not fit the weights");
  sparq::Size size{has_height ? x.shape[width_axis - 1] : 1, x.shape[width_axis]};
  if (layer.auto_pad != AutoPad::kNone && size.height > 0 && size.width > 0) pad_images(layer, x, size);
  const sparq::Size output_size = sparq::conv_output_size(*layer.shape, size.height, size.width);
  Shape product = x.shape;
  product[channel_axis] = layer.outputs;
  product[width_axis] = output_size.width;
  if (has_height) product[width_axis - 1] = output_size.height;

  const int64_t batch = x.shape[0];
  const Timer timer(*step.entry, batch * output_size.height * output_size.width, &layer);
  write_output(call, step, x, product, [&](void* output, const float* addend) {
    auto options = sparq::sized<sparq_run_options>();
    options.residual = addend;
    layer.conv.run_with(batch, size.height, size.width, x.data, output, options, call.context);
  });
}

LayerKernel::InputQuantization LayerKernel::quantize(const Call& call, Tensor& x) const {
  const Layer& layer = steps[0].layer;
  const int64_t depth = layer.depth, rows = x.count / depth;
  const size_t count = quantization == SPARQ_INPUT_PER_ROW ? std::max<int64_t>(rows, 1) : 1;
  InputQuantization result{std::vector(count, layer.input_scale), std::vector(count, layer.input_zero_point)};
  if (input_scale) result.scales[0] = read_scalar(call, input_scale, "scale").real(0);
  if (input_zero_point) result.zero_points[0] = read_scalar(call, input_zero_point, "zero point").integer(0);
  if (quantization == SPARQ_INPUT_FIXED) return result;

  auto storage = scratch<char>(x.count);
  auto* bytes = reinterpret_cast<uint8_t*>(storage.get());
  if (layer.input_factors.empty()) {
    sparq::quantize(quantization, rows, depth, x.floats(), depth, bytes, depth, result.scales.data(),
                    result.zero_points.data());
  } else {
    const auto scaled = scratch<float>(depth);
    for (int64_t row = 0; row < rows; row++) {
      const float* values = x.floats() + row * depth;
      std::transform(values, values + depth, layer.input_factors.data(), scaled.get(), std::multiplies<>());
      sparq::quantize(quantization, 1, depth, scaled.get(), depth, bytes + row * depth, depth, &result.scales[row],
                      &result.zero_points[row]);
    }
  }
  x.type = kU8;
  x.data = bytes;
  x.storage = std::move(storage);
  return result;
}

void LayerKernel::run_linear(const Call& call, Tensor x) const {
  const int64_t depth = steps[0].layer.depth;
  for (const Step& step : steps) {
    const bool has_rank = step.layer.rank ? x.shape.size() == step.layer.rank : !x.shape.empty();
    check_shape(has_rank && x.shape.back() == depth, "input", x.shape, "does not fit the weights");
  }
  const int64_t rows = x.count / depth;
  const InputQuantization given = quantize(call, x);

  for (const Step& step : steps) {
    const Layer& layer = step.layer;
    auto options = sparq::sized<sparq_run_options>();
    options.residual_stride = layer.outputs;
    if (layer.has_run_time_scales) {
      options.input_scales = given.scales.data();
      options.input_zero_points = given.zero_points.data();
      options.input_scale_count = options.input_zero_point_count = given.scales.size();
    }
    Shape product = x.shape;
    product.back() = layer.outputs;
    const Timer timer(*step.entry, rows, &layer);
    const auto compute = [&](void* output, const float* addend) {
      options.residual = addend;
      layer.linear.run_with(rows, x.data, depth, output, layer.outputs, options, call.context);
    };
    if (step.attention) {
      const Buffer packed(std::move(product));
      compute(packed.writable, nullptr);
      step.attention->run(call, packed);
    } else {
      write_output(call, step, x, std::move(product), compute);
    }
  }
}

}  // namespace sparq_ep
