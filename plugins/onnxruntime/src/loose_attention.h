// Attention as exporters write it: a MatMul, scales and masks, a Softmax and a MatMul, between Transpose nodes.
#pragma once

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
  // Before opset 13, a Softmax runs over all axes from its own on.
  bool softmax_flattens = false;
  // A Softmax gives NaN for a row that is wholly masked, and a Where may replace that with zero.
  bool zeroes_nan = false;
  // It is empty unless a Transpose follows the second product.
  Shape output_permutation;
  Port output;

 private:
  void connect(const Connector& connector) override;
  void run(const Call& call) const override;
  // It gives false if sparq's attention cannot stand for the nodes in this run, as when a declared shape was stale.
  bool run_fused(const Call& call) const;
  // It computes node by node, and writes the output only after it has read every input.
  void run_unfused(const Call& call) const;
  // Without logits, the result is the mask to add to them.
  View apply_masks(const Call& call, View logits) const;
  // A caller may bind the output to an input's memory.
  bool overlaps_input(const Call& call, const Buffer& buffer) const;

  Entry& entry_;
  std::vector<Port> inputs_;
};

}  // namespace sparq_ep
