// The attention of com.microsoft's Attention, QAttention and MultiHeadAttention.
#pragma once

#include "attention.h"

namespace sparq_ep {

// The attributes and the masks that com.microsoft's Attention, QAttention and MultiHeadAttention share.
struct MicrosoftAttention {
  explicit MicrosoftAttention(const Node& node);

  // The keys and values include the `past` ones. Both `key_mask` and `bias` may be absent.
  void run(const Call& call, const View& q, const View& k, const View& v, int64_t past,
           const std::optional<Tensor>& key_mask, const View& bias, const Port& output) const;

  int64_t heads;
  float scale, mask_value;
  bool is_causal;
};

class PackedAttention {
 public:
  // `outputs` is the width of the packed product. It throws the reason if the node stays with the runtime.
  PackedAttention(const Node& node, int64_t outputs);

  // Whether a run reads a constant, so that the runtime must keep the node's constants.
  bool reads_constants() const { return reads_constants_; }
  void connect(const Connector& connector) { ports_.connect(connector); }
  // `packed` has Q, K and V side by side.
  void run(const Call& call, const View& packed) const;

 private:
  // The ports hold only the inputs that the product does not read.
  enum Input { kMask, kPast, kBias };

  MicrosoftAttention attention_;
  Shape widths_;
  NodePorts ports_;
  bool reads_constants_ = false;
};

}  // namespace sparq_ep
