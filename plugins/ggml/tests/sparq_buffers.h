// Finds the plug-in's buffer type as an engine does.
#pragma once

#include <ggml-backend.h>

#include <string_view>

inline ggml_backend_buffer_type_t* extra_buffer_types() {
  const ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  void* list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
  return reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(list)(cpu);
}

inline ggml_backend_buffer_type_t sparq_buffer_type() {
  ggml_backend_buffer_type_t* type = extra_buffer_types();
  while (*type && std::string_view(ggml_backend_buft_name(*type)) != "CPU_SPARQ") type++;
  return *type;
}
