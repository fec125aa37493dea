// sparq as an extra buffer type of ggml's CPU backend: which weights it asks for, and which nodes it computes.
#pragma once

#include "host.h"

namespace sparq_ggml {

// Does nothing the second time. Throws std::runtime_error, with a line for the user, and then leaves ggml as it was.
void join_cpu_backend(const Host& ggml);

}  // namespace sparq_ggml
