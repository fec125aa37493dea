// Finds the nodes that one of sparq's prepared operators can replace.
#pragma once

#include <sparq.hpp>

#include <optional>
#include <vector>

#include "graph.h"
#include "options.h"

namespace sparq_ep {

// Weights with a scale, and perhaps a zero point, for each block of the depth.
struct Blocks {
  int64_t bits, size;
  Tensor scales;
  std::optional<Tensor> zero_points;
  // The arrays are those of MatMulNBits. Otherwise they are DequantizeLinear's, and are laid out like the weights.
  bool is_packed;
};

// Under SAME_UPPER and SAME_LOWER, a strided convolution's padding depends on the size of each input.
enum class AutoPad { kNone, kUpper, kLower };

// What the option `quantize` makes of a layer.
enum class Rounding {
  kNone,
  // The weights are int8 with a scale for each output, and each run rounds the input with a scale for each row.
  kRows,
  // Both the weights and the input have a scale for every `kRoundedBlock` channels.
  kBlocks,
  // The weights are f16, and the input is not rounded.
  kHalves,
};

constexpr int64_t kRoundedBlock = 32;

// A matrix product or a convolution, with the nodes around it that it absorbs.
struct Match {
  Node* core = nullptr;
  std::vector<Node*> nodes;
  Value *input = nullptr, *residual = nullptr, *output = nullptr;

  int64_t outputs = 0, depth = 0;
  Tensor weights;
  // The weights are [depth][outputs].
  bool is_transposed = false;
  // Float weights are multiplied by this.
  float alpha = 1;
  std::optional<Blocks> blocks;
  // The weights have one of each, or one for each output.
  std::vector<float> scales{1};
  std::vector<int32_t> zero_points{0};
  Rounding rounding = Rounding::kNone;

  // An integer input's scale and zero point come with each run, or else are constants.
  Value *input_scale_value = nullptr, *input_zero_point_value = nullptr;
  float input_scale = 1;
  int32_t input_zero_point = 0;

  // At most one of the two has values, one for each output. The integers have the scale of the sums.
  std::vector<float> bias;
  std::vector<int32_t> integer_bias;
  sparq_activation activation = SPARQ_ACTIVATION_NONE;
  float output_scale = 1;
  int32_t output_zero_point = 0;

  std::optional<sparq_conv_shape> conv;
  AutoPad auto_pad = AutoPad::kNone;
  // The rank that the input must have, or 0.
  size_t rank = 0;
  // A bias of a higher rank than the product puts axes of 1 in front of it.
  size_t bias_rank = 0;

  // Continues the match through a node that reads its output.
  void absorb(Node* node) {
    nodes.push_back(node);
    output = node->output();
  }
  bool has_bias() const { return !bias.empty() || !integer_bias.empty(); }
};

// Whether the node holds a matrix product, so that the report lists it.
bool is_product(const Node& node);
// Whether it is one of the products that the runtime writes into an optimized model.
bool is_fused(const Node& node);
// Whether the value is bytes, or becomes bytes after at most a clamp, which the runtime may drop.
bool is_requantized(const Value& value);
// Whether it is an attention that makes its own Q, K and V.
bool has_packed_product(const Node& node);
// Throws the reason if the product cannot be taken.
Match match_product(Node& node, const Options& options);

// The rest are parts of `match_product`.
void match_conv_shape(const Node& node, Match& match);
// The padding before and after an axis of this size, under SAME_UPPER or SAME_LOWER.
std::array<int64_t, 2> same_padding(AutoPad mode, int64_t size, int64_t kernel, int64_t stride);

// Absorbs what it can of a bias, a residual and an activation, in that order, after an f32 output.
void match_float_epilogue(Match& match);
void match_activation(Match& match);
// Takes the value as the bias, if it is a constant with one number for each output or one for all.
bool match_bias(const Value& value, Match& match);

// Whether the stock provider would itself round the input of this product of blocks from a DequantizeLinear.
bool stock_rounds_input(const Match& match, const Node& dequantizer, const Options& options);
// How `quantize=int8` rounds this layer without harming the model.
Rounding choose_rounding(const Match& match);

}  // namespace sparq_ep
