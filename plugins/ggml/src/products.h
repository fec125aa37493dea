// MUL_MAT and MUL_MAT_ID, as runs of prepared layers.
#pragma once

#include "host.h"

namespace sparq_ggml {

// Whether sparq can compute the node, once its weight is prepared.
bool is_known_product(const ggml_tensor& node);
// Whether its weight is in the plug-in's buffer too.
bool takes_product(const ggml_tensor& node);
// As `run_jobs`.
bool run_product(const ggml_compute_params& params, const ggml_tensor& node);

}  // namespace sparq_ggml
