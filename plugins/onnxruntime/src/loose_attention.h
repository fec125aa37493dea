// Attention as exporters write it: a MatMul, scales and masks, a Softmax and a MatMul, between Transpose nodes.
#pragma once

#include <cmath>

#include "attention.h"

namespace sparq_ep {

class LooseAttention : public Kernel {
 public:
  // A Transpose if it has a permutation, and otherwise a Mul or a Div by the port.
  struct Transform {
    Shape permutation;
    Port factor;
    bool divides = false;
  };

  // An input of one of the two products, as a value and the nodes that it passes through.
  struct Operand {
    Port port;
    std::vector<Transform> transforms;
  };

  // An Add of the port, or a Where that puts `fill` in place of the logits for which the port is `when`.
  struct Mask {
    Port port;
    std::optional<float> fill;
    bool when = true;
  };

  LooseAttention(std::string name, Entry& entry) : Kernel(std::move(name)), entry_(entry) {}

  // The keys are those of the first product, with the channels before the tokens.
  Operand queries, keys, values;
  // They multiply or divide the logits, before any mask.
  std::vector<Transform> scales;
  std::vector<Mask> masks;
  int64_t softmax_axis = -1;
  // A Softmax gives NaN for a row that is wholly masked, unless a Where replaces that.
  float masked_row_value = NAN;
  // It is empty unless a Transpose follows the second product.
  Shape output_permutation;
  Port output;

 private:
  void connect(const Connector& connector) override;
  void run(const Call& call) const override;

  Entry& entry_;
};

}  // namespace sparq_ep
