// The entry point for an engine that links ggml.

#include <sparq_ggml.h>

#include <new>
#include <stdexcept>

#include "extension.h"

#ifdef GGML_BACKEND_DL
// ggml defines these in its CPU backend, which such an engine does not link.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;
#endif

sparq_status sparq_ggml_register() {
  try {
    sparq_ggml::Host ggml;
#define SPARQ_GGML_LINK(name) ggml.name = name;
    SPARQ_GGML_FUNCTIONS(SPARQ_GGML_LINK)
#undef SPARQ_GGML_LINK
    ggml.check_abi();

#ifdef GGML_BACKEND_DL
    if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
    ggml.look_up_cpu_functions();
#else
    ggml.ggml_barrier = ggml_barrier;
    ggml.extra_buffer_types = ggml_backend_cpu_get_extra_buffer_types;
#endif
    sparq_ggml::join_cpu_backend(ggml);
    return SPARQ_OK;
  } catch (const std::bad_alloc&) {
    return sparq_set_last_error(SPARQ_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    ggml_log_internal(GGML_LOG_LEVEL_WARN, "sparq is off: %s.\n", error.what());
    return sparq_set_last_error(SPARQ_UNSUPPORTED, error.what());
  }
}
