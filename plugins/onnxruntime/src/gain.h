// Whether the whole model gains from a layer. A claimed node loses the runtime's own fusions and layouts.
#pragma once

#include "layer.h"

namespace sparq_ep {

// These throw the reason if the runtime is expected to be as fast: before the weights are prepared, and after.
void require_gain(const Match& match);
void require_gain(const Match& match, const Layer& layer);

}  // namespace sparq_ep
