// Lets llama.cpp's unmodified test-backend-ops test the plug-in. That program puts all tensors in a device's default
// buffer type, so this backend loads the plug-in and makes its buffer type the CPU's default. The program's reference
// is the CPU backend's plain loops, to which the plug-in leaves every node.

#include <cstdlib>

#include "ggml-backend-impl.h"
#include "sparq_buffers.h"

extern "C" ggml_backend_reg_t ggml_backend_init() {
  const ggml_backend_reg_t plugin = ggml_backend_load(std::getenv("PLUGIN"));
  if (!plugin) std::abort();
  ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)->iface.get_buffer_type = [](ggml_backend_dev_t) {
    return sparq_buffer_type();
  };
  return plugin;
}
