// The entry points of libggml-sparq.so, for a program that is already built.

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "extension.h"

// ggml defines these in its CPU backend, which this library does not link.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace sparq_ggml {
namespace {

Host look_up(void* library) {
  Host ggml;
#define SPARQ_GGML_LOOK_UP(name) ggml.name = reinterpret_cast<decltype(ggml.name)>(dlsym(library, #name));
  SPARQ_GGML_FUNCTIONS(SPARQ_GGML_LOOK_UP)
#undef SPARQ_GGML_LOOK_UP
  return ggml;
}

bool join(Host ggml) noexcept {
  try {
    if (!ggml.ggml_op_name) {
      throw std::runtime_error("this program has ggml linked in statically. Link it to sparq::ggml instead");
    }
    ggml.check_abi();
    ggml.look_up_cpu_functions();
    join_cpu_backend(ggml);
    return true;
  } catch (const std::exception& error) {
    // Many programs silence ggml's log, and whoever asked for the plug-in must learn that it is not there. A program
    // may try to load it several times.
    static std::atomic<bool> told{false};
    if (!told.exchange(true)) std::fprintf(stderr, "sparq is off: %s.\n", error.what());
    return false;
  }
}

// Whether LD_PRELOAD names this library, whose file the user may have renamed.
bool is_preloaded() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  Dl_info self;
  if (!preloaded || !dladdr(reinterpret_cast<const void*>(is_preloaded), &self)) return false;
  const char* slash = std::strrchr(self.dli_fname, '/');
  return std::strstr(preloaded, slash ? slash + 1 : self.dli_fname);
}

// A program whose backends are linked in may never read GGML_BACKEND_PATH, so LD_PRELOAD serves too. Other programs
// inherit that variable, and are left alone.
__attribute__((constructor)) void join_if_preloaded() {
  if (is_preloaded() && dlsym(RTLD_DEFAULT, "ggml_backend_cpu_reg")) join(look_up(RTLD_DEFAULT));
}

// A backend without a device, since the work is done inside the CPU's.
ggml_backend_reg make_registration() {
  ggml_backend_reg registration = {};
  registration.api_version = GGML_BACKEND_API_VERSION;
  registration.iface.get_name = [](ggml_backend_reg_t) { return "sparq"; };
  registration.iface.get_device_count = [](ggml_backend_reg_t) { return size_t{0}; };
  return registration;
}

}  // namespace
}  // namespace sparq_ggml

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  using namespace sparq_ggml;
  static ggml_backend_reg registration = make_registration();
  // The caller is the host's libggml, whose symbols need not be global, as under Python.
  return join(look_up(library_at(__builtin_return_address(0)))) ? &registration : nullptr;
}
