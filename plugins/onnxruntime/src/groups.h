// Gathers layers into the groups of nodes that the runtime fuses.
#pragma once

#include <memory>
#include <vector>

#include "kernel.h"

namespace sparq_ep {

struct Claim {
  Match match;
  Layer layer;
  Entry* entry;
};

struct Group {
  std::vector<const OrtNode*> nodes;
  std::unique_ptr<Kernel> kernel;
};

// Layers that quantize the same input share a group, unless one has a residual. That may depend on another's output,
// and the fused node would wait for itself.
std::vector<Group> group(std::vector<Claim> claims, const std::shared_ptr<const sparq::Context>& context,
                         bool is_timed);

}  // namespace sparq_ep
