// The buffer type CPU_SPARQ. It is not host memory, so that tensors come and go through its functions. Those that sparq
// cannot prepare lie in it as they would in an ordinary buffer.
#pragma once

#include "host.h"
#include "weight.h"

namespace sparq_ggml {

ggml_backend_buffer_type_t init_buffer_type(ggml_backend_dev_t cpu, ggml::cpu::extra_buffer_type* extension);

// The buffer may be null.
bool is_sparq_buffer(const ggml_backend_buffer* buffer);

// The weight that a tensor is, or is a view of. Null if there is none, or no tensor.
Weight* find_weight(const ggml_tensor* tensor);

}  // namespace sparq_ggml
