// Where an f32 input may be rounded: by default only where the stock provider rounds it, and otherwise on request.
#include <unordered_set>

#include "match.h"

namespace sparq_ep {
namespace {

// From this version on, the runtime turns 8-bit blocks and a Gemm into MatMulNBits, and not only a 4-bit MatMul.
constexpr Version kRoundsMoreForms{1, 25, 0};
// Every tokenizer in use has more tokens than this, and few other last layers have as many outputs.
constexpr int64_t kSmallestVocabulary = 8192;

// Whether the result reaches the graph's outputs without passing through another product.
bool is_last_product(const Node& node) {
  std::vector<const Node*> pending{&node};
  std::unordered_set<const Node*> seen;
  while (!pending.empty()) {
    const Node* next = pending.back();
    pending.pop_back();
    for (const Value* output : next->outputs) {
      if (!output) continue;
      for (const Node* consumer : output->consumers) {
        if (is_product(*consumer)) return false;
        if (seen.insert(consumer).second) pending.push_back(consumer);
      }
    }
  }
  return true;
}

// The result of a layer, or the part of one, that the value was computed from by a few nodes. It may be null.
const Value* nearest_layer_output(const Value* value) {
  constexpr int kMostNodes = 10;
  for (int step = 0; step < kMostNodes && value && value->producer; step++) {
    const Node& node = *value->producer;
    if (is_product(node) || node.is({"Split", "Slice"})) return value;
    const auto is_variable = [](const Value* input) { return input && !input->is_constant; };
    const auto input = std::find_if(node.inputs.begin(), node.inputs.end(), is_variable);
    value = input == node.inputs.end() ? nullptr : *input;
  }
  return nullptr;
}

// Whether the value is the product of two layers' results, as in SwiGLU.
bool is_gated(const Value& value) {
  const Node* node = value.producer;
  if (node && node->op == "Reshape") node = node->input(0)->producer;
  if (!node || node->op != "Mul") return false;
  const Value* gate = nearest_layer_output(node->input(0));
  const Value* gated = nearest_layer_output(node->input(1));
  return gate && gated && gate != gated;
}

}  // namespace

bool stock_rounds_input(const Match& match, const Node& dequantizer, const Options& options) {
  const Node& node = *match.core;
  if (!options.stock_fuses_blocks || node.input(1) != dequantizer.output() || !match.is_transposed) return false;
  // The runtime does not know the same axis by its negative number.
  if (dequantizer.attribute<int64_t>("axis", 1) != 0) return false;
  if ((node.op == "Gemm" || is_byte(match.weights.type)) && runtime_version < kRoundsMoreForms) return false;
  if (const Value* bias = node.input(2)) {
    if (node.attribute("beta", 1.f) != 1 || bias->shape_hint != Shape{match.outputs}) return false;
  }

  // The runtime leaves a product among other quantized values, and one whose constants are shared.
  const auto is_shared = [](const Value* value) { return value && (value->consumers.size() > 1 || value->escapes); };
  const auto is_quantization = [](const Node* other) {
    return other && (other->short_op() == "QuantizeLinear" || other->short_op() == "DequantizeLinear");
  };
  const auto has_quantized_source = [&](const Value* value) { return value && is_quantization(value->producer); };
  const std::vector<Node*>& consumers = node.output()->consumers;
  return std::none_of(dequantizer.inputs.begin(), dequantizer.inputs.end(), is_shared) &&
         !has_quantized_source(node.input(0)) && !has_quantized_source(node.input(2)) &&
         std::none_of(consumers.begin(), consumers.end(), is_quantization);
}

Rounding choose_rounding(const Match& match) {
  // A language model's logits share a large offset, and int8 is too coarse for the differences between them.
  if (match.outputs >= kSmallestVocabulary && is_last_product(*match.core)) return Rounding::kHalves;
  // A gate multiplies the outliers of two layers, and one scale for a whole row would lose its other channels.
  return is_gated(*match.input) && match.depth % kRoundedBlock == 0 ? Rounding::kBlocks : Rounding::kRows;
}

}  // namespace sparq_ep
