// What the provider knows of each operator, so that an attribute or an operand is either read or leaves its node alone.
#pragma once

#include <string>

#include "graph.h"

namespace sparq_ep {

// Names the part of the node that no match reads, as in "the attribute axis". It is empty if there is none.
std::string find_unsupported(const Node& node);

}  // namespace sparq_ep
