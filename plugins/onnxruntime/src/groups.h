// Gathers layers into the groups of nodes that the runtime fuses.
#pragma once

#include <vector>

#include "layer_kernel.h"

namespace sparq_ep {

struct Claim {
  Match match;
  Layer layer;
  Entry* entry;
  std::unique_ptr<PackedAttention> attention;
};

// Layers that quantize the same input share a group, unless one has a residual or a mask. That may depend on another's
// output, and the fused node would wait for itself.
std::vector<Group> group_layers(std::vector<Claim> claims);

}  // namespace sparq_ep
