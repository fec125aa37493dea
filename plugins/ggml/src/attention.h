// FLASH_ATTN_EXT, as calls of `sparq_attention`.
#pragma once

#include "host.h"

namespace sparq_ggml {

// Whether the node is attention of a variant that sparq knows.
bool takes_attention(const ggml_tensor& node);
// As `run_jobs`.
bool run_attention(const ggml_compute_params& params, const ggml_tensor& node);

}  // namespace sparq_ggml
