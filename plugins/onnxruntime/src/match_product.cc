// The forms in which ONNX writes a product with constant weights.
#include <algorithm>
#include <cmath>
#include <utility>

#include "match.h"

namespace sparq_ep {
namespace {

Tensor constant(const Value* value, const char* reason) {
  const auto tensor = value ? value->constant() : std::nullopt;
  require(tensor.has_value(), reason);
  return *tensor;
}

std::vector<float> read_scales(const Value* value, size_t most) {
  const Tensor tensor = constant(value, "a scale is not constant");
  require(tensor.type == kF32, "a scale is not f32");
  require(tensor.shape.size() <= 1 && (tensor.count == 1 || tensor.count == most), "scales run along another axis");
  return {tensor.floats(), tensor.floats() + tensor.count};
}

std::vector<int32_t> read_zero_points(const Value* value, size_t most) {
  if (!value) return {0};
  const Tensor tensor = constant(value, "a zero point is not constant");
  require(tensor.shape.size() <= 1 && (tensor.count == 1 || tensor.count == most),
          "zero points run along another axis");
  std::vector<int32_t> values(tensor.count);
  for (size_t index = 0; index < tensor.count; index++) values[index] = tensor.integer(index);
  return values;
}

Node* private_dequantizer(const Value* value) {
  return value->private_producer({"DequantizeLinear", "com.microsoft.DequantizeLinear"});
}

void match_weights(const Node& node, const Value* value, Match& match, bool is_flipped = false) {
  match.weights = constant(value, "the weights are not constant");
  const Shape& shape = match.weights.shape;
  require(match.weights.count > 0, "the weights are empty");
  if (node.is({"Conv", "QLinearConv"})) return match_conv_shape(node, match);
  require(shape.size() == 2, "the weights are not one matrix");
  require(node.attribute<int64_t>("transA", 0) == 0, "the input is transposed");
  match.is_transposed = (node.attribute<int64_t>("transB", 0) == 0) != is_flipped;
  match.outputs = shape[match.is_transposed ? 1 : 0];
  match.depth = shape[match.is_transposed ? 0 : 1];
  match.rank = node.op == "Gemm" ? 2 : 0;
}

void match_weight_quantization(const Value* scale, const Value* zero_point, Match& match) {
  require(is_byte(match.weights.type), "the weights are not 8-bit integers");
  if (scale) match.scales = read_scales(scale, match.outputs);
  match.zero_points = read_zero_points(zero_point, match.outputs);
}

void match_input_quantization(const Value* scale, const Value* zero_point, Match& match) {
  require(is_byte(match.input->type), "the input is not 8-bit integers");
  if (scale) match.input_scale = read_scales(scale, 1)[0];
  match.input_zero_point = read_zero_points(zero_point, 1)[0];
}

void match_output_quantization(const Value* scale, const Value* zero_point, Match& match) {
  require(is_byte(match.output->type), "the output is not 8-bit integers");
  match.output_scale = read_scales(scale, 1)[0];
  match.output_zero_point = read_zero_points(zero_point, 1)[0];
}

void match_integer_bias(const Value* value, Match& match) {
  const Tensor bias = constant(value, "the bias is not constant");
  require(bias.type == kI32 && bias.shape == Shape{match.outputs}, "the bias is not an i32 for each output");
  match.integer_bias.assign(static_cast<const int32_t*>(bias.data),
                            static_cast<const int32_t*>(bias.data) + bias.count);
}

// A convolution of integers cannot add floats, so its bias is rounded to the scale of the sums, as quantizers do.
void round_bias(Match& match) {
  for (size_t index = 0; index < match.bias.size(); index++) {
    const float bias = std::rint(match.bias[index] / (match.input_scale * match.scales[index % match.scales.size()]));
    require(std::abs(bias) < 1 << 30, "the bias is too large for the scale of the sums");
    match.integer_bias.push_back(static_cast<int32_t>(bias));
  }
  match.bias.clear();
}

// The third input of a Gemm or a Conv.
void match_addend(const Node& node, Match& match) {
  Value* addend = node.input(2);
  const float beta = node.attribute("beta", 1.f);
  if (!addend || beta == 0) return;
  if (Node* dequantizer = private_dequantizer(addend); dequantizer && dequantizer->input(0)->is_constant) {
    match.nodes.push_back(dequantizer);
    match_integer_bias(dequantizer->input(0), match);
    const auto scales = read_scales(dequantizer->input(1), match.outputs);
    const auto zero_points = read_zero_points(dequantizer->input(2), match.outputs);
    bool has_scale_of_sums = is_byte(match.input->type);
    for (size_t index = 0; index < match.integer_bias.size(); index++) {
      const float scale = beta * scales[index % scales.size()];
      const float zero_point = zero_points[index % zero_points.size()];
      const float of_sums = match.input_scale * match.scales[index % match.scales.size()];
      has_scale_of_sums &= zero_point == 0 && std::abs(scale - of_sums) <= 1e-6f * std::abs(of_sums);
      match.bias.push_back(scale * (match.integer_bias[index] - zero_point));
    }
    return has_scale_of_sums ? match.bias.clear() : match.integer_bias.clear();
  }
  if (!addend->is_constant && !match.conv && beta == 1) {
    match.residual = addend;
    return;
  }
  require(match_bias(*addend, match) && match.bias_rank <= 2, "the bias is not a constant for each output");
  for (float& value : match.bias) value *= beta;
}

void match_dequantized_blocks(const Node& dequantizer, int64_t size, const Options& options, Match& match) {
  const Type type = match.weights.type;
  require(!match.conv && (dequantizer.attribute<int64_t>("axis", 1) + 2) % 2 == (match.is_transposed ? 0 : 1),
          "the blocks do not run along the depth");
  require(is_byte(type) || type == kU4 || type == kI4, "the weights are not integers of 4 or 8 bits");
  require(options.quantize || stock_rounds_input(match, dequantizer, options),
          "the runtime does not round this input; see quantize=int8");
  Blocks blocks{is_byte(type) ? 8 : 4, size, constant(dequantizer.input(1), "a scale is not constant"), {}, false};
  if (dequantizer.input(2)) blocks.zero_points = constant(dequantizer.input(2), "a zero point is not constant");
  Shape shape = match.weights.shape;
  shape[match.is_transposed ? 0 : 1] = (match.depth + size - 1) / size;
  require(blocks.scales.type == kF32 && blocks.scales.shape == shape, "the scales are not an f32 for each block");
  require(!blocks.zero_points || blocks.zero_points->shape == shape, "the zero points are not one for each block");
  match.blocks = blocks;
}

// Whether the value is i8 that another product dequantizes as its second operand. Stock saturates on that, unless it
// also has the QuantizeLinear, and so can turn the pair to u8.
bool is_signed_factor(const Value& value) {
  const Node* dequantizer = value.only_consumer({"DequantizeLinear", "com.microsoft.DequantizeLinear"});
  const Node* product = dequantizer ? dequantizer->output()->only_consumer({"MatMul", "Gemm", "Conv"}) : nullptr;
  return value.type == kI8 && product && product->input(1) == dequantizer->output();
}

// Absorbs an activation and a QuantizeLinear, or nothing.
bool match_quantized_output(Match& match) {
  Match extended = match;
  match_activation(extended);
  Node* quantizer = extended.output->only_consumer({"QuantizeLinear", "com.microsoft.QuantizeLinear"});
  if (!quantizer || !is_byte(quantizer->output()->type) || !match.bias.empty() || match.residual) return false;
  if (is_signed_factor(*quantizer->output())) return false;
  for (const Value* operand : {quantizer->input(1), quantizer->input(2)}) {
    if (operand && (!operand->is_constant || operand->constant().value().count != 1)) return false;
  }
  extended.absorb(quantizer);
  match_output_quantization(quantizer->input(1), quantizer->input(2), extended);
  match = extended;
  return true;
}

void match_dequantized_channels(const Node& dequantizer, const Options& options, Match& match) {
  match_weight_quantization(dequantizer.input(1), dequantizer.input(2), match);
  const auto rank = static_cast<int64_t>(match.weights.shape.size());
  const int64_t axis = (dequantizer.attribute<int64_t>("axis", 1) + rank) % rank;
  const bool is_per_tensor = match.scales.size() == 1 && match.zero_points.size() == 1;
  require(is_per_tensor || axis == (match.is_transposed ? 1 : 0), "scales run along another axis");
  if (Node* input = private_dequantizer(match.input)) {
    match.nodes.push_back(input);
    match.input = input->input(0);
    match_input_quantization(input->input(1), input->input(2), match);
  } else {
    require(options.quantize && !match.conv, "only the weights are quantized; see quantize=int8");
    require(choose_rounding(match) != Rounding::kHalves, "a language model's output layer keeps its f32 input");
    match.rounding = Rounding::kRows;
  }
}

// MatMul, Gemm and Conv, whose operands are floats or come through DequantizeLinear.
void match_float(const Node& node, const Options& options, Match& match) {
  require(match.input->type == kF32, "the input is not f32");
  const Value* weights = node.input(1);
  Node* transpose = node.op == "Conv" ? nullptr : weights->private_producer({"Transpose"});
  const bool is_flipped = transpose && transpose->attribute("perm", Shape{1, 0}) == Shape{1, 0};
  if (is_flipped) {
    match.nodes.push_back(transpose);
    weights = transpose->input(0);
  }
  Node* dequantizer = private_dequantizer(weights);
  match_weights(node, dequantizer ? dequantizer->input(0) : weights, match, is_flipped);
  match.alpha = node.attribute("alpha", 1.f);

  if (dequantizer) {
    match.nodes.push_back(dequantizer);
    require(match.alpha == 1, "quantized weights have an alpha");
    const auto block_size = dequantizer->attribute<int64_t>("block_size", 0);
    if (block_size > 0) match_dequantized_blocks(*dequantizer, block_size, options, match);
    else match_dequantized_channels(*dequantizer, options, match);
  } else if (options.quantize && !match.conv) {
    match.rounding = choose_rounding(match);
  }
  match_addend(node, match);
  // The change of layout may have put a Transpose before the QuantizeLinear.
  if (match.conv && is_byte(match.input->type) && (node.is_channels_last || is_requantized(*match.output))) {
    round_bias(match);
  }
  if (!is_byte(match.input->type) || !match_quantized_output(match)) match_float_epilogue(match);
}

// Whether the value is sure to have one element in every run.
bool is_scalar(const Value& value) {
  if (value.is_shape_checked) return value.shape_hint == Shape{} || value.shape_hint == Shape{1};
  return value.producer && value.producer->op == "DynamicQuantizeLinear" && value.producer->output() != &value;
}

// Absorbs a Cast, and a Mul by a scale that comes with the run times a constant one, or nothing.
bool match_scaling(Match& match) {
  Node* cast = match.output->only_consumer({"Cast"});
  Node* scaling = cast && cast->output()->type == kF32 ? cast->output()->only_consumer({"Mul"}) : nullptr;
  Node* scales = scaling ? scaling->other_input(cast->output())->private_producer({"Mul"}) : nullptr;
  if (!scales) return false;
  Value* weights_scale = scales->input(scales->input(0)->is_constant ? 0 : 1);
  Value* input_scale = scales->other_input(weights_scale);
  if (!weights_scale->is_constant || input_scale->is_constant || !is_scalar(*input_scale)) return false;
  match.scales = read_scales(weights_scale, match.outputs);
  match.input_scale_value = input_scale;
  for (Node* node : {scales, cast, scaling}) match.absorb(node);
  return true;
}

void match_integer(const Node& node, Match& match) {
  match_weights(node, node.input(1), match);
  match_weight_quantization(nullptr, node.input(3), match);
  Value* zero_point = node.input(2);
  const bool is_scaled = match_scaling(match);
  if (is_scaled && zero_point && !zero_point->is_constant && is_scalar(*zero_point)) {
    match.input_zero_point_value = std::exchange(zero_point, nullptr);
  }
  match_input_quantization(nullptr, zero_point, match);
  if (is_scaled) match_float_epilogue(match);
}

void match_qlinear(const Node& node, Match& match) {
  match_weights(node, node.input(3), match);
  match_input_quantization(node.input(1), node.input(2), match);
  match_weight_quantization(node.input(4), node.input(5), match);
  match_output_quantization(node.input(6), node.input(7), match);
  if (node.input(8)) match_integer_bias(node.input(8), match);
}

void match_nbits(const Node& node, const Options& options, Match& match) {
  require(match.input->type == kF32, "the input is not f32");
  require(options.quantize || node.attribute<int64_t>("accuracy_level", 0) == 4,
          "accuracy_level is not 4; see quantize=int8");
  require(!node.input(4), "the weights are reordered");
  match.outputs = node.attribute<int64_t>("N", 0);
  match.depth = node.attribute<int64_t>("K", 0);
  match.weights = constant(node.input(1), "the weights are not constant");
  Blocks blocks{node.attribute<int64_t>("bits", 4),
                node.attribute<int64_t>("block_size", 0),
                constant(node.input(2), "a scale is not constant"),
                {},
                true};
  if (node.input(3)) blocks.zero_points = constant(node.input(3), "a zero point is not constant");
  require(blocks.scales.type == kF32, "a scale is not f32");
  require(!blocks.zero_points || blocks.zero_points->type == kU8, "the zero points are floats");
  require(blocks.bits == 4 || blocks.bits == 8, "the weights are not integers of 4 or 8 bits");
  require(std::min({blocks.size, match.outputs, match.depth}) > 0 &&
              std::max({blocks.size, match.outputs, match.depth}) < 1 << 28,
          "a size is out of range");
  const int64_t bytes = match.outputs * ((match.depth + blocks.size - 1) / blocks.size) * blocks.size * blocks.bits / 8;
  require(match.weights.type == kU8 && static_cast<int64_t>(match.weights.count) == bytes,
          "the weights have another size");
  match.blocks = blocks;
  if (node.input(5)) {
    require(match_bias(*node.input(5), match) && match.bias_rank <= 1, "the bias is not a constant for each output");
  }
  match_float_epilogue(match);
}

// The product that gives Attention or QAttention its Q, K and V side by side.
void match_packed(const Node& node, const Options& options, Match& match) {
  match_weights(node, node.input(1), match);
  match.rank = 3;
  require(match.output->type == kF32, "the output is not f32");
  require(node.input(2) && match_bias(*node.input(2), match) && match.bias_rank == 1,
          "the bias is not a constant for each output");
  if (node.op == "com.microsoft.Attention") {
    if (options.quantize) match.rounding = Rounding::kRows;
    return;
  }
  match_weight_quantization(node.input(4), node.input(7), match);
  Value *scale = node.input(3), *zero_point = node.input(6);
  if (!scale->is_constant) match.input_scale_value = std::exchange(scale, nullptr);
  if (zero_point && !zero_point->is_constant) match.input_zero_point_value = std::exchange(zero_point, nullptr);
  match_input_quantization(scale, zero_point, match);
}

}  // namespace

bool is_fused(const Node& node) {
  return node.is({"com.microsoft.DynamicQuantizeMatMul", "com.microsoft.MatMulIntegerToFloat",
                  "com.microsoft.FusedMatMul", "com.microsoft.FusedGemm", "com.microsoft.FusedConv",
                  "com.microsoft.nchwc.Conv", "com.microsoft.QLinearConv"});
}

bool is_requantized(const Value& value) {
  const Node* clip = value.only_consumer({"Relu", "Clip"});
  const Node* quantizer =
      (clip ? clip->output() : &value)->only_consumer({"QuantizeLinear", "com.microsoft.QuantizeLinear"});
  return is_byte((quantizer ? quantizer->output() : &value)->type);
}

bool has_packed_product(const Node& node) { return node.is({"com.microsoft.Attention", "com.microsoft.QAttention"}); }

bool is_product(const Node& node) {
  return is_fused(node) || has_packed_product(node) ||
         node.is({"Attention", "com.microsoft.MultiHeadAttention", "com.microsoft.GroupQueryAttention"}) ||
         node.is({"MatMul", "Gemm", "Conv", "MatMulInteger", "QLinearMatMul", "QLinearConv",
                  "com.microsoft.MatMulNBits", "ConvInteger", "ConvTranspose", "com.microsoft.QGemm"});
}

Match match_product(Node& node, const Options& options) {
  Match match;
  match.core = &node;
  match.input = node.input(0);
  match.absorb(&node);
  if (node.op == "MatMulInteger") match_integer(node, match);
  else if (node.is({"QLinearMatMul", "QLinearConv"})) match_qlinear(node, match);
  else if (node.op == "com.microsoft.MatMulNBits") match_nbits(node, options, match);
  else if (has_packed_product(node)) match_packed(node, options, match);
  else match_float(node, options, match);
  require(!match.input->is_constant || node.is_channels_last, "the input is constant");
  return match;
}

}  // namespace sparq_ep
