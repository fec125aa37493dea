#include "layer.h"

#include <algorithm>

#include "weights.h"

namespace sparq_ep {
namespace {

sparq_dtype dtype(Type type) {
  require(type == kF32 || is_byte(type) || type == kI32, "a type is not supported");
  return type == kF32 ? SPARQ_F32 : type == kU8 ? SPARQ_U8 : type == kI8 ? SPARQ_I8 : SPARQ_I32;
}

// Integer weights cannot be rescaled, so their input may be rounded only if no channel needs a factor. The integers
// of such a channel are all near their zero point.
void require_even_channels(const Match& match) {
  std::vector<float> rows(match.weights.count);
  for (int64_t output = 0; output < match.outputs; output++) {
    const int32_t zero_point = match.zero_points[output % match.zero_points.size()];
    for (int64_t k = 0; k < match.depth; k++) {
      const size_t index = match.is_transposed ? k * match.outputs + output : output * match.depth + k;
      rows[output * match.depth + k] = static_cast<float>(match.weights.integer(index) - zero_point);
    }
  }
  require(channel_factors(rows, match.depth).empty(), "the input's channels differ too much in size to be rounded");
}

// A model's large layers push each other out of the cache. A dense copy beside the sparse one is then slower for any
// number of rows, as measured on x86-64, and costs memory.
bool streams_sparse_weights(const std::vector<float>& weights) {
  const bool is_x86 = std::string_view(sparq_isa()).substr(0, 3) == "avx";
  if (!is_x86 || weights.size() < 1 << 20) return false;
  return static_cast<size_t>(std::count(weights.begin(), weights.end(), 0.f)) >= weights.size() / 2;
}

}  // namespace

Layer::Layer(Match match)
    : outputs(match.outputs),
      depth(match.depth),
      rank(match.rank),
      bias_rank(match.bias_rank),
      output_type(match.output->type),
      has_activation(match.activation != SPARQ_ACTIVATION_NONE),
      shape(match.conv),
      auto_pad(match.auto_pad),
      // Only a layer with such scales adds a float bias to integer sums.
      has_run_time_scales(match.rounding == Rounding::kRows || match.input_scale_value ||
                          (match.input->type != kF32 && !match.bias.empty())),
      input_scale(match.input_scale),
      input_zero_point(match.input_zero_point) {
  require(!has_run_time_scales || !shape, "a quantized convolution has a float bias");
  match.weights = match.weights.loaded();
  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = match.rounding == Rounding::kRows ? SPARQ_U8 : dtype(match.input->type);
  layer.output_type = dtype(output_type);
  layer.weights = match.weights.data;
  layer.activation = match.activation;
  if (!match.bias.empty()) layer.bias = match.bias.data();
  if (!match.integer_bias.empty()) layer.bias = match.integer_bias.data();

  if (match.blocks) {
    weights = std::to_string(match.blocks->bits) + "-bit";
    linear = prepare_blocks(match, layer);
  } else if (match.weights.type == kF32) {
    prepare_floats(match, layer);
  } else {
    if (match.rounding == Rounding::kRows) require_even_channels(match);
    const auto bytes = rows_of<int8_t>(match);
    layer.weights = bytes.data();
    layer.weight_type = dtype(match.weights.type);
    prepare_bytes(match, layer, match.scales);
  }
}

void Layer::prepare_floats(const Match& match, sparq_layer layer) {
  auto rows = rows_of<float>(match);
  if (match.alpha != 1) {
    for (float& weight : rows) weight *= match.alpha;
  }

  if (match.rounding == Rounding::kRows || match.rounding == Rounding::kBlocks) {
    input_factors = channel_factors(rows, depth);
    if (match.rounding == Rounding::kBlocks && input_factors.empty()) {
      weights = "8-bit";
      linear = prepare_rounded_blocks(rows, depth, layer);
      return;
    }
    for (size_t start = 0; start < rows.size() && !input_factors.empty(); start += depth) {
      for (int64_t k = 0; k < depth; k++) rows[start + k] /= input_factors[k] > 0 ? input_factors[k] : 1;
    }
    std::vector<int8_t> bytes(rows.size());
    std::vector<float> scales(outputs);
    sparq::quantize_weights(outputs, depth, rows.data(), bytes.data(), scales.data());
    has_run_time_scales = true;
    layer.input_type = SPARQ_U8;
    layer.weights = bytes.data();
    layer.weight_type = SPARQ_I8;
    return prepare_bytes(match, layer, std::move(scales));
  }

  const auto halves = match.rounding == Rounding::kHalves ? to_halves(rows) : std::vector<uint16_t>();
  weights = halves.empty() ? "f32" : "f16";
  layer.weights = halves.empty() ? static_cast<const void*>(rows.data()) : halves.data();
  layer.weight_type = halves.empty() ? SPARQ_F32 : SPARQ_F16;
  if (!shape && streams_sparse_weights(rows)) layer.strategy = SPARQ_STRATEGY_SPARSE;
  prepare(layer);
}

void Layer::prepare_bytes(const Match& match, sparq_layer layer, std::vector<float> scales) {
  weights = "int8";
  // The runtime divides the scales by the output's beforehand. Doing the same gives its bits.
  const bool divides = match.activation <= SPARQ_ACTIVATION_RELU && match.output_scale > 0;
  for (float& scale : scales) {
    scale = (has_run_time_scales ? 1 : input_scale) * scale / (divides ? match.output_scale : 1);
  }
  layer.scales = scales.data();
  layer.scale_count = scales.size();
  layer.weight_zero_points = match.zero_points.data();
  layer.weight_zero_point_count = match.zero_points.size();
  layer.input_zero_point = input_zero_point;
  layer.input_quantization = has_run_time_scales ? SPARQ_INPUT_PER_ROW : SPARQ_INPUT_FIXED;
  layer.output_scale = divides ? 1 : match.output_scale;
  layer.output_zero_point = match.output_zero_point;
  prepare(layer);
}

void Layer::prepare(const sparq_layer& layer) {
  if (shape) conv = sparq::Conv(layer, *shape);
  else linear = sparq::Linear(layer, outputs, depth);
}

}  // namespace sparq_ep
