// The functions of the host's ggml, and the check that its private ABI is the one that was compiled against.
//
// All calls go through a table. So the loadable plug-in has no undefined symbol of ggml, and loads into a host of any
// version, if only to say that it does not fit.
#pragma once

#include "ggml-cpu/traits.h"

#define SPARQ_GGML_FUNCTIONS(X)        \
  X(ggml_version)                      \
  X(ggml_commit)                       \
  X(ggml_log_internal)                 \
  X(ggml_op_name)                      \
  X(ggml_type_name)                    \
  X(ggml_type_size)                    \
  X(ggml_blck_size)                    \
  X(ggml_is_contiguous)                \
  X(ggml_get_name)                     \
  X(ggml_set_name)                     \
  X(ggml_backend_buffer_free)          \
  X(ggml_backend_buffer_get_base)      \
  X(ggml_backend_buffer_get_size)      \
  X(ggml_backend_buffer_init)          \
  X(ggml_backend_buft_alloc_buffer)    \
  X(ggml_backend_buft_get_device)      \
  X(ggml_backend_buft_name)            \
  X(ggml_backend_cpu_buffer_type)      \
  X(ggml_backend_dev_backend_reg)      \
  X(ggml_backend_dev_by_type)          \
  X(ggml_backend_dev_count)            \
  X(ggml_backend_dev_get)              \
  X(ggml_backend_dev_host_buffer_type) \
  X(ggml_backend_dev_offload_op)       \
  X(ggml_backend_dev_supports_op)

namespace sparq_ggml {

struct Host {
#define SPARQ_GGML_DECLARE(name) decltype(&::name) name = nullptr;
  SPARQ_GGML_FUNCTIONS(SPARQ_GGML_DECLARE)
#undef SPARQ_GGML_DECLARE

  // These two belong to the CPU backend, which may be a library of its own that was chosen at run time.
  decltype(&::ggml_barrier) ggml_barrier = nullptr;
  decltype(&::ggml_backend_cpu_get_extra_buffer_types) extra_buffer_types = nullptr;

  // The following throw std::runtime_error, with a line for the user.
  void check_abi() const;
  ggml_backend_dev_t cpu_device() const;
  void look_up_cpu_functions();
};

// Set once, as the plug-in joins the CPU backend.
inline Host host;

// A handle for dlsym to the loaded library that holds `address`, which then stays loaded.
void* library_at(const void* address);

}  // namespace sparq_ggml
