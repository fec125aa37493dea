// Stand-ins for hardware that a test machine lacks. They hold tensors, and compute nothing.
#pragma once

#include "ggml-cpu/traits.h"

// A buffer type of this name, whose memory is the CPU's.
inline ggml_backend_buffer_type_t mock_buffer_type(const char* name, ggml_backend_dev_t device) {
  struct Named : ggml_backend_buffer_type {
    const char* name;
  };
  auto* type = new Named{*ggml_backend_cpu_buffer_type(), name};
  type->device = device;
  type->iface.get_name = [](ggml_backend_buffer_type_t self) { return static_cast<Named*>(self)->name; };
  type->iface.alloc_buffer = [](ggml_backend_buffer_type_t self, size_t size) {
    const ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    buffer->buft = self;
    return buffer;
  };
  return type;
}

// A GPU that supports every node, and asks for every large batch.
inline void add_mock_gpu(bool has_host_buffers) {
  static ggml_backend_reg backend = {};
  static ggml_backend_device gpu = {};
  static const auto own = mock_buffer_type("MOCK_GPU", &gpu), host = mock_buffer_type("MOCK_HOST", &gpu);
  backend.iface.get_name = [](ggml_backend_reg_t) { return "MOCK"; };
  gpu.reg = &backend;
  gpu.iface.get_name = gpu.iface.get_description = [](ggml_backend_dev_t) { return "MOCK"; };
  gpu.iface.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = size_t{1} << 34; };
  gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  gpu.iface.get_props = [](ggml_backend_dev_t, ggml_backend_dev_props* props) {
    props->name = props->description = "MOCK";
    props->type = GGML_BACKEND_DEVICE_TYPE_GPU;
  };
  gpu.iface.get_buffer_type = [](ggml_backend_dev_t) { return own; };
  if (has_host_buffers) gpu.iface.get_host_buffer_type = [](ggml_backend_dev_t) { return host; };
  gpu.iface.supports_op = gpu.iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor*) { return true; };
  ggml_backend_device_register(&gpu);
}
