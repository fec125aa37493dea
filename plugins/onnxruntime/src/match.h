// Finds the nodes that one of sparq's operators can replace.
#pragma once

#include <sparq.hpp>

#include <optional>
#include <stdexcept>
#include <vector>

#include "graph.h"
#include "options.h"

namespace sparq_ep {

// A node stays with the runtime, for this reason.
inline void require(bool condition, const char* reason) {
  if (!condition) throw std::runtime_error(reason);
}

// Weights with a scale, and perhaps a zero point, for each block of the depth.
struct Blocks {
  int64_t bits, size;
  Tensor scales;
  std::optional<Tensor> zero_points;
  // The arrays are those of MatMulNBits. Otherwise they are DequantizeLinear's, and are laid out like the weights.
  bool is_packed;
};

// A product or a convolution, with the nodes around it that it absorbs.
struct Match {
  Node* core = nullptr;
  std::vector<Node*> nodes;
  Value *input = nullptr, *residual = nullptr, *output = nullptr;

  int64_t outputs = 0, depth = 0;
  Tensor weights{};
  // They are [depth][outputs].
  bool is_transposed = false;
  // What float weights are multiplied by.
  float alpha = 1;
  std::optional<Blocks> blocks;
  // The weights' own: one, or one for each output.
  std::vector<float> scales{1};
  std::vector<int32_t> zero_points{0};

  // The input is f32, and each run rounds its rows to u8 for integer weights.
  bool rounds_rows = false;
  // An integer input's terms come with each run, or else are constants.
  Value *input_scale_value = nullptr, *input_zero_point_value = nullptr;
  float input_scale = 1;
  int32_t input_zero_point = 0;

  // At most one of them has values, one for each output. The integers are in steps of the sums.
  std::vector<float> bias;
  std::vector<int32_t> integer_bias;
  sparq_activation activation = SPARQ_ACTIVATION_NONE;
  float output_scale = 1;
  int32_t output_zero_point = 0;

  std::optional<sparq_conv_shape> conv;
  // The rank that the input must have, or 0.
  size_t rank = 0;

  // Continues the match through a node that reads its output.
  void absorb(Node* node) {
    nodes.push_back(node);
    output = node->output();
  }
  bool has_bias() const { return !bias.empty() || !integer_bias.empty(); }
};

bool is_product(const Node& node);
// Throws the reason if the product cannot be taken.
Match match_product(Node& node, const Options& options);

// The parts of `match_product`.
void match_conv_shape(const Node& node, Match& match);
// Absorbs what it can of a bias, a residual and an activation, in that order, after an f32 output.
void match_float_stages(Match& match);
void match_activation(Match& match);
// A constant that gives each output of a linear layer one number, and cannot change the shape of a result of this rank.
std::optional<std::vector<float>> read_bias(const Value& value, int64_t outputs, size_t rank);

}  // namespace sparq_ep
