// Prints the CPU's extra buffer types in their order, once the plug-in has joined a backend that has AMX's.

#include <cstdio>

#include "mocks.h"
#include "sparq_buffers.h"

int main() {
  auto& types = ggml_backend_cpu_get_extra_buffer_types();
  types.insert(types.begin(), mock_buffer_type("AMX", nullptr));
  ggml_backend_load_all();
  ggml_backend_load_all();
  for (auto* type = extra_buffer_types(); *type; type++) std::puts(ggml_backend_buft_name(*type));
}
