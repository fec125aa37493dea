#include "extension.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string_view>

#include "attention.h"
#include "buffer.h"
#include "products.h"

namespace sparq_ggml {
namespace {

// The backend can be told to use its plain loops. Older versions lack the field.
template <typename Params>
auto wants_reference(const Params& params, int) -> decltype(bool(params.use_ref)) {
  return params.use_ref;
}
template <typename Params>
bool wants_reference(const Params&, long) {
  return false;
}

bool only_views(ggml_op op) {
  return op == GGML_OP_NONE || op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE ||
         op == GGML_OP_TRANSPOSE;
}

// Readies the weights that a node touches for ggml's own kernels, apart from its first `skipped` operands.
void expose_weights(const ggml_tensor& node, int skipped) {
  if (Weight* weight = find_weight(&node)) weight->give_up();
  for (int i = skipped; i < GGML_MAX_SRC; i++) {
    if (Weight* weight = find_weight(node.src[i])) weight->expose();
  }
}

// An engine chooses a weight's buffer type by asking about a trial node, with the weight in an empty buffer.
bool is_trial(const ggml_tensor* operand) {
  return operand && is_sparq_buffer(operand->buffer) && operand->buffer->size == 0 &&
         operand->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

// A node whose operands are in no buffer yet, to ask a device what it would do without the plug-in.
struct UnplacedNode {
  explicit UnplacedNode(const ggml_tensor& original) : node(original) {
    for (int i = 0; i < GGML_MAX_SRC; i++) {
      if (!node.src[i] || !is_sparq_buffer(node.src[i]->buffer)) continue;
      operands[i] = *node.src[i];
      operands[i].buffer = nullptr;
      node.src[i] = &operands[i];
    }
  }

  ggml_tensor node;
  ggml_tensor operands[GGML_MAX_SRC];
};

// ggml sends large batches to a GPU only if their weights are in host memory, which a prepared weight is not. A GPU
// with a host buffer type needs no such care, since an engine that uses the GPU prefers that type to any extra one.
bool gpu_would_offload(const ggml_tensor& node) {
  for (size_t i = 0; i < host.ggml_backend_dev_count(); i++) {
    const ggml_backend_dev_t device = host.ggml_backend_dev_get(i);
    if (!host.ggml_backend_dev_host_buffer_type(device) && host.ggml_backend_dev_offload_op(device, &node) &&
        host.ggml_backend_dev_supports_op(device, &node)) {
      return true;
    }
  }
  return false;
}

class Extension : public ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
  // Only products attract a weight. Once it is here, it serves whatever the CPU backend can do.
  bool supports_op(ggml_backend_dev_t cpu, const ggml_tensor* node) override {
    const UnplacedNode unplaced(*node);
    if (std::any_of(node->src, node->src + GGML_MAX_SRC, is_trial)) {
      return is_trial(node->src[0]) && is_known_product(*node) && !gpu_would_offload(unplaced.node);
    }
    return host.ggml_backend_dev_supports_op(cpu, &unplaced.node);
  }

  // ggml asks about every node, when it plans the graph and again on each thread before it computes the node.
  ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* node) override {
    if (only_views(node->op)) return nullptr;
    const bool product = takes_product(*node);
    expose_weights(*node, product ? 1 : 0);
    return product || takes_attention(*node) ? this : nullptr;
  }

  // ggml plans its usual work buffer, so that it can still compute a node that sparq turns down.
  bool work_size(int, const ggml_tensor*, size_t&) override { return false; }

  bool compute_forward(ggml_compute_params* params, ggml_tensor* node) override {
    const auto run = node->op == GGML_OP_FLASH_ATTN_EXT ? run_attention : run_product;
    if (!wants_reference(*params, 0) && run(*params, *node)) return true;
    expose_weights(*node, 0);
    return false;
  }
};

// The first type that accepts a weight gets it. sparq goes before ggml's repacking, but after the types that use matrix
// hardware, such as AMX, unless it uses AMX too.
void insert_in_order(std::vector<ggml_backend_buffer_type_t>& types, ggml_backend_buffer_type_t ours) {
  const auto goes_first = [](ggml_backend_buffer_type_t type) {
    if (!type) return false;
    const std::string_view name = host.ggml_backend_buft_name(type);
    return name != "CPU_REPACK" && !(name == "AMX" && std::string_view(sparq_isa()) == "amx");
  };
  types.insert(std::find_if(types.rbegin(), types.rend(), goes_first).base(), ours);
}

// The backend shows engines a copy of its list, made when one first asks. Replacing that copy lets the plug-in join
// after a model has been loaded.
void publish_extra_buffer_types(ggml_backend_reg& cpu) {
  static const auto original = cpu.iface.get_proc_address;
  static const auto list = +[](ggml_backend_dev_t) {
    static const auto types = [] {
      auto* copy = new std::vector(host.extra_buffer_types());
      copy->push_back(nullptr);
      return copy;
    }();
    return types->data();
  };
  cpu.iface.get_proc_address = [](ggml_backend_reg_t backend, const char* name) {
    return std::string_view(name) == "ggml_backend_dev_get_extra_bufts" ? reinterpret_cast<void*>(list)
                                                                        : original(backend, name);
  };
}

}  // namespace

void join_cpu_backend(const Host& ggml) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (host.extra_buffer_types == ggml.extra_buffer_types) return;
  if (host.extra_buffer_types) throw std::runtime_error("the plug-in already serves another ggml in this process");
  if (std::string_view(sparq_isa()) == "portable" && !std::getenv("SPARQ_ISA")) {
    throw std::runtime_error("on a CPU without AVX2 or NEON, ggml's own kernels are faster");
  }

  const ggml_backend_dev_t cpu = ggml.cpu_device();
  host = ggml;
  // It is never destroyed, since an engine may still compute while the process exits.
  ggml::cpu::extra_buffer_type* extension = new Extension;
  insert_in_order(host.extra_buffer_types(), init_buffer_type(cpu, extension));
  publish_extra_buffer_types(*host.ggml_backend_dev_backend_reg(cpu));
}

}  // namespace sparq_ggml
