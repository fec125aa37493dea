#include "host.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "types.h"

namespace sparq_ggml {
namespace {

// A source archive has no commit, and git abbreviates one to a length that depends on the clone.
bool commits_agree(std::string_view first, std::string_view second) {
  if (first == "unknown" || second == "unknown") return true;
  const size_t length = std::min({first.size(), second.size(), first.find('-'), second.find('-')});
  return first.substr(0, length) == second.substr(0, length);
}

// Many commits share a version, so the numbers of the operators and types are checked too.
bool names_agree(const Host& ggml) {
  const std::pair<ggml_op, std::string_view> operators[] = {
      {GGML_OP_MUL_MAT, "MUL_MAT"}, {GGML_OP_MUL_MAT_ID, "MUL_MAT_ID"}, {GGML_OP_RESHAPE, "RESHAPE"},
      {GGML_OP_VIEW, "VIEW"},       {GGML_OP_PERMUTE, "PERMUTE"},       {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"},
  };
  for (const auto& [op, name] : operators) {
    if (name != ggml.ggml_op_name(op)) return false;
  }
  for (const BlockType& type : kBlockTypes) {
    if (std::string_view(type.name) != ggml.ggml_type_name(type.ggml)) return false;
  }
  return true;
}

// Has the host read a late field of each struct that the two sides share. The arrays leave room for larger structs.
bool layouts_agree(const Host& ggml) {
  ggml_tensor tensor[2] = {};
  ggml_backend_buffer buffer[2] = {};
  ggml_backend_buffer_type type[2] = {};
  ggml_backend_device device = {};
  buffer->size = 1;
  type->device = &device;
  return ggml.ggml_get_name(tensor) == tensor->name && ggml.ggml_backend_buffer_get_size(buffer) == 1 &&
         ggml.ggml_backend_buft_get_device(type) == &device;
}

// An engine may compile ggml with its own GGML_MAX_NAME, which moves the fields after a tensor's name. The host's value
// shows in where it cuts a long name.
size_t name_size(const Host& ggml) {
  constexpr size_t kLongest = 1024;
  ggml_tensor room[2 + kLongest / sizeof(ggml_tensor)] = {};
  ggml.ggml_set_name(room, std::string(kLongest, 'x').c_str());
  return std::string_view(ggml.ggml_get_name(room)).size() + 1;
}

}  // namespace

void Host::check_abi() const {
  const std::string version = ggml_version ? ggml_version() : "of an unknown version";
  const std::string commit = ggml_commit ? ggml_commit() : "unknown";
#ifdef SPARQ_GGML_VERSION
  const std::string built_version = SPARQ_GGML_VERSION, built_commit = SPARQ_GGML_COMMIT;
#else
  // The engine builds ggml and the plug-in from one source tree.
  const std::string built_version = version, built_commit = commit;
#endif

  bool complete = true;
#define SPARQ_GGML_CHECK(name) complete = complete && name;
  SPARQ_GGML_FUNCTIONS(SPARQ_GGML_CHECK)
#undef SPARQ_GGML_CHECK

  const bool same_release = version == built_version && commits_agree(commit, built_commit);
  if (!same_release || !complete || !names_agree(*this) || !layouts_agree(*this)) {
    throw std::runtime_error("the plug-in was built for ggml " + built_version + " (commit " + built_commit +
                             "), but this program has " + (same_release ? "a different " : "") + "ggml " + version +
                             " (commit " + commit + "). Rebuild it: cmake -S plugins/ggml -B DIR " +
                             "-DSPARQ_GGML_SOURCE=<this program's ggml source> && cmake --build DIR");
  }
  if (const size_t size = name_size(*this); size != GGML_MAX_NAME) {
    const std::string flag = "-DCMAKE_CXX_FLAGS=-DGGML_MAX_NAME=" + std::to_string(size);
    throw std::runtime_error("this program's ggml has another GGML_MAX_NAME. Rebuild the plug-in with " + flag);
  }
}

ggml_backend_dev_t Host::cpu_device() const {
  const ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (!cpu) throw std::runtime_error("ggml's CPU backend must be loaded first");
  return cpu;
}

#ifndef _WIN32
void* library_at(const void* address) {
  Dl_info info;
  void* library = dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  // The main program cannot be opened by its name.
  return library ? library : RTLD_DEFAULT;
}

void Host::look_up_cpu_functions() {
  void* library = library_at(reinterpret_cast<const void*>(cpu_device()->iface.get_name));
  ggml_barrier = reinterpret_cast<decltype(ggml_barrier)>(dlsym(library, "ggml_barrier"));
  extra_buffer_types =
      reinterpret_cast<decltype(extra_buffer_types)>(dlsym(library, "_Z39ggml_backend_cpu_get_extra_buffer_typesv"));
  if (!ggml_barrier || !extra_buffer_types) {
    throw std::runtime_error("ggml's CPU backend hides its extra buffer types. Link sparq::ggml to a static ggml");
  }
}
#endif

}  // namespace sparq_ggml
