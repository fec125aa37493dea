#include "layer.h"

#include <algorithm>
#include <memory>

namespace sparq_ep {
namespace {

sparq_dtype dtype(Type type) {
  require(type == kF32 || type == kU8 || type == kI8 || type == kI32, "a type is not supported");
  return type == kF32 ? SPARQ_F32 : type == kU8 ? SPARQ_U8 : type == kI8 ? SPARQ_I8 : SPARQ_I32;
}

// The weights with a row for each output, each through `convert`.
template <typename T, typename Convert>
std::vector<T> rows_of(const Match& match, Convert convert) {
  // So many lines of the source stay in L1, whatever their stride.
  constexpr int64_t kLines = 8;
  const int64_t outputs = match.outputs, depth = match.depth;
  const int64_t output_step = match.is_transposed ? 1 : depth, depth_step = match.is_transposed ? outputs : 1;
  const T* from = static_cast<const T*>(match.weights.data);
  std::vector<T> rows(outputs * depth);
  T* to = rows.data();
  for (int64_t band = 0; band < outputs; band += 64) {
    for (int64_t first = 0; first < depth; first += kLines) {
      for (int64_t output = band; output < std::min(band + 64, outputs); output++) {
        for (int64_t step = first; step < std::min(first + kLines, depth); step++) {
          to[output * depth + step] = convert(from[output * output_step + step * depth_step]);
        }
      }
    }
  }
  return rows;
}

// One of DequantizeLinear's integer arrays, with `length` elements for each output, as MatMulNBits has it: unsigned,
// and in rows of `bytes`.
std::vector<uint8_t> packed(const Match& match, const Tensor& tensor, int64_t length, int64_t bytes) {
  const int64_t bits = match.blocks->bits, lift = tensor.type == kI4 || tensor.type == kI8 ? 1 << (bits - 1) : 0;
  std::vector<uint8_t> rows(match.outputs * bytes);
  for (int64_t output = 0; output < match.outputs; output++) {
    for (int64_t step = 0; step < length; step++) {
      const int64_t value =
          tensor.integer(match.is_transposed ? step * match.outputs + output : output * length + step);
      rows[output * bytes + step * bits / 8] |= (value + lift) << step * bits % 8;
    }
  }
  return rows;
}

sparq::Linear of_blocks(const Match& match, sparq_layer layer) {
  const Blocks& blocks = *match.blocks;
  require(blocks.size >= 16 && blocks.size <= 256, "the blocks are not of 16 to 256");
  auto nbits = sparq::sized<sparq_nbits>();
  nbits.bits = static_cast<int32_t>(blocks.bits);
  nbits.block_size = static_cast<int32_t>(blocks.size);
  nbits.scales = blocks.scales.data;
  nbits.scale_count = blocks.scales.count;
  layer.weight_type = SPARQ_U8;
  if (blocks.is_packed) {
    nbits.zero_points = blocks.zero_points ? static_cast<const uint8_t*>(blocks.zero_points->data) : nullptr;
    nbits.zero_point_bytes = blocks.zero_points ? blocks.zero_points->count : 0;
    return {layer, nbits, match.outputs, match.depth};
  }
  const int64_t count = (match.depth + blocks.size - 1) / blocks.size, zero_bytes = (count * blocks.bits + 7) / 8;
  const auto weights = packed(match, match.weights, match.depth, count * blocks.size * blocks.bits / 8);
  Match of_scales = match;
  of_scales.weights = blocks.scales;
  of_scales.depth = count;
  const auto scales = rows_of<float>(of_scales, [](float scale) { return scale; });
  // Without zero points, sparq takes the middle of the range, which is the zero of signed weights.
  std::vector<uint8_t> zero_points;
  if (blocks.zero_points) zero_points = packed(match, *blocks.zero_points, count, zero_bytes);
  else if (match.weights.type == kU4 || match.weights.type == kU8) zero_points.resize(match.outputs * zero_bytes);
  layer.weights = weights.data();
  nbits.scales = scales.data();
  nbits.zero_points = zero_points.empty() ? nullptr : zero_points.data();
  nbits.zero_point_bytes = zero_points.size();
  return {layer, nbits, match.outputs, match.depth};
}

}  // namespace

Layer::Layer(const Match& match)
    : name(match.core->name),
      outputs(match.outputs),
      depth(match.depth),
      rank(match.rank),
      shape(match.conv),
      // Only such a layer adds a float bias to integer sums.
      takes_terms(match.rounds_rows || match.input_scale_value || (match.input->type != kF32 && !match.bias.empty())),
      input_scale(match.input_scale),
      input_zero_point(match.input_zero_point) {
  require(!takes_terms || !shape, "a quantized convolution has a float bias");
  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = match.rounds_rows ? SPARQ_U8 : dtype(match.input->type);
  layer.output_type = dtype(match.output->type);
  layer.weights = match.weights.data;
  layer.activation = match.activation;
  if (!match.bias.empty()) layer.bias = match.bias.data();
  if (!match.integer_bias.empty()) layer.bias = match.integer_bias.data();
  if (match.blocks) {
    linear = of_blocks(match, layer);
    return;
  }

  layer.weight_type = dtype(match.weights.type);
  std::vector<float> floats, scales = match.scales;
  std::vector<int8_t> bytes;
  if (match.weights.type != kF32 && match.is_transposed) {
    layer.weights = (bytes = rows_of<int8_t>(match, [](int8_t weight) { return weight; })).data();
  } else if (match.is_transposed || match.alpha != 1) {
    layer.weights =
        (floats = rows_of<float>(match, [alpha = match.alpha](float weight) { return alpha * weight; })).data();
  }
  if (match.weights.type == kF32 && match.rounds_rows) {
    bytes.resize(match.weights.count);
    scales.resize(outputs);
    sparq::quantize_weights(outputs, depth, static_cast<const float*>(layer.weights), bytes.data(), scales.data());
    layer.weights = bytes.data();
    layer.weight_type = SPARQ_I8;
  }

  // The runtime divides the scales by the output's beforehand. Doing the same gives its bits.
  const bool divides = match.activation <= SPARQ_ACTIVATION_RELU && match.output_scale > 0;
  for (float& scale : scales) scale = (takes_terms ? 1 : input_scale) * scale / (divides ? match.output_scale : 1);
  layer.scales = scales.data();
  layer.scale_count = scales.size();
  layer.weight_zero_points = match.zero_points.data();
  layer.weight_zero_point_count = match.zero_points.size();
  layer.input_zero_point = input_zero_point;
  layer.input_quantization = takes_terms ? SPARQ_INPUT_PER_ROW : SPARQ_INPUT_FIXED;
  layer.output_scale = divides ? 1 : match.output_scale;
  layer.output_zero_point = match.output_zero_point;
  if (shape) conv = sparq::Conv(layer, *shape);
  else linear = sparq::Linear(layer, outputs, depth);
}

}  // namespace sparq_ep
