// The line of ggml's log that says what was taken.
#pragma once

#include <deque>

#include "weight.h"

namespace sparq_ggml {

inline double mebibytes(size_t bytes) { return bytes / 1048576.0; }

// Once all the weights of a buffer are prepared.
void log_weights(const std::deque<Weight>& weights);
// For a model that gave sparq no weights. It logs only if nothing has been.
void log_attention();

}  // namespace sparq_ggml
