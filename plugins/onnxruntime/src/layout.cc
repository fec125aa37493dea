#include "layout.h"

namespace sparq_ep {
namespace {

// An older runtime fails on a node that was claimed before the change and not after it.
constexpr Version kReleasesFirstClaims{1, 28, 0};

const std::string& weights_name(const Node& conv) { return conv.input(conv.op == "Conv" ? 1 : 3)->name; }

// The session fails unless a replaced convolution is claimed again. For that the runtime must put a DequantizeLinear
// after the new Transpose, which it may be unable to do without a zero point.
bool survives_change(const Match& conv) {
  const Value* input = conv.core->input(0);
  return input == conv.input || input->producer->input(2);
}

}  // namespace

void LayoutChange::start(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!node.is_channels_last || node.is_claimed) continue;
    if (auto found = names_.extract(weights_name(node))) node.name = std::move(found.mapped());
  }
  names_.clear();
  gains_ = false;
  // In a subgraph, the runtime may not see enough of a scale to copy its DequantizeLinear.
  is_safe_ = runtime_version >= kReleasesFirstClaims && !graph.is_subgraph;
}

void LayoutChange::add(const Match& claimed) {
  if (!claimed.conv) return;
  names_.emplace(weights_name(*claimed.core), claimed.core->name);
  // A pointwise convolution reads either layout in place, so alone it would not repay the Transposes.
  const sparq_conv_shape& shape = *claimed.conv;
  const bool is_pointwise = shape.kernel[0] * shape.kernel[1] == 1 && shape.stride[0] == 1 && shape.stride[1] == 1;
  // Stock changes the layout for the same convolutions. It runs those with a float output in f32.
  gains_ |= is_byte(claimed.output->type) && !is_pointwise;
  is_safe_ &= survives_change(claimed);
}

}  // namespace sparq_ep
