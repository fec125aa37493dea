// Whether the whole model gains from a layer. A claimed node loses the runtime's own fusions and layouts.
#pragma once

#include "match.h"

namespace sparq_ep {

// Throws the reason if the runtime is expected to be as fast.
void require_gain(const Match& match);

}  // namespace sparq_ep
