#include "buffer.h"

#include <cstring>
#include <deque>
#include <memory>

#include "log.h"
#include "memory.h"

namespace sparq_ggml {
namespace {

// That of ggml's CPU buffers, one of which holds the tensors.
constexpr size_t kAlignment = TENSOR_ALIGNMENT;

ggml_backend_buffer_type buffer_type;

struct Buffer {
  ~Buffer() { host.ggml_backend_buffer_free(storage); }

  ggml_backend_buffer_t storage = nullptr;
  std::deque<Weight> weights;
  std::atomic<size_t> prepared{0};
};

Buffer& state_of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  const BlockType* type = find_block_type(tensor->type);
  const bool empty = tensor->ne[0] * tensor->ne[1] * tensor->ne[2] * tensor->ne[3] == 0;
  tensor->extra = nullptr;
  if (!type || empty || tensor->view_src || tensor->op != GGML_OP_NONE || !host.ggml_is_contiguous(tensor)) {
    return GGML_STATUS_SUCCESS;
  }
  try {
    Buffer& state = state_of(buffer);
    tensor->extra = &state.weights.emplace_back(*tensor, *type, [&state] {
      if (++state.prepared == state.weights.size()) log_weights(state.weights);
    });
    return GGML_STATUS_SUCCESS;
  } catch (const std::bad_alloc&) {
    return GGML_STATUS_ALLOC_FAILED;
  }
}

// The size is checked by ggml, so a range of a weight's whole size can only start where the weight does.
void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* source, size_t offset, size_t size) {
  Weight* weight = find_weight(tensor);
  if (!weight || size != weight->bytes()) {
    if (weight) weight->unprepare();
    std::memcpy(static_cast<char*>(tensor->data) + offset, source, size);
    return;
  }
  try {
    weight->set(source);
  } catch (const std::exception& error) {
    // No error can be returned from here. The buffer has room for all of its tensors, so the model can still run, and
    // freeing the layers leaves the memory that it needs for that.
    for (Weight& each : state_of(buffer).weights) each.give_up();
    host.ggml_log_internal(GGML_LOG_LEVEL_ERROR, "sparq cannot prepare %s, and leaves the weights to ggml: %s\n",
                           tensor->name, error.what());
  }
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor* tensor, void* destination, size_t offset, size_t size) {
  Weight* weight = find_weight(tensor);
  if (weight && size == weight->bytes()) return weight->get(destination);
  if (weight) weight->expose();
  std::memcpy(destination, static_cast<const char*>(tensor->data) + offset, size);
}

void memset_tensor(ggml_backend_buffer_t, ggml_tensor* tensor, uint8_t value, size_t offset, size_t size) {
  if (Weight* weight = find_weight(tensor)) weight->unprepare();
  std::memset(static_cast<char*>(tensor->data) + offset, value, size);
}

void* get_base(ggml_backend_buffer_t buffer) { return host.ggml_backend_buffer_get_base(state_of(buffer).storage); }

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  for (Weight& weight : state_of(buffer).weights) weight.unprepare();
  std::memset(get_base(buffer), value, buffer->size);
}

ggml_backend_buffer_t allocate(size_t size) {
  // The system would grant the address space, and then kill the process without a word.
  if (size > memory_left()) return nullptr;
  auto state = std::make_unique<Buffer>();
  state->storage = host.ggml_backend_buft_alloc_buffer(host.ggml_backend_cpu_buffer_type(), size);
  if (!state->storage) return nullptr;

  ggml_backend_buffer_i functions = {};
  functions.free_buffer = [](ggml_backend_buffer_t buffer) { delete &state_of(buffer); };
  functions.get_base = get_base;
  functions.init_tensor = init_tensor;
  functions.memset_tensor = memset_tensor;
  functions.set_tensor = set_tensor;
  functions.get_tensor = get_tensor;
  functions.clear = clear;
  return host.ggml_backend_buffer_init(&buffer_type, functions, state.release(), size);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t, size_t size) {
  try {
    if (const ggml_backend_buffer_t buffer = allocate(size)) return buffer;
  } catch (const std::bad_alloc&) {
    // It is reported like any other shortage.
  }
  host.ggml_log_internal(GGML_LOG_LEVEL_ERROR,
                         "sparq is out of memory for %.1f MiB of weights. With repacking off (--no-repack), they are "
                         "read from the file instead.\n",
                         mebibytes(size));
  return nullptr;
}

}  // namespace

ggml_backend_buffer_type_t init_buffer_type(ggml_backend_dev_t cpu, ggml::cpu::extra_buffer_type* extension) {
  buffer_type.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_SPARQ"; };
  buffer_type.iface.alloc_buffer = alloc_buffer;
  buffer_type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; };
  buffer_type.device = cpu;
  buffer_type.context = extension;
  return &buffer_type;
}

bool is_sparq_buffer(const ggml_backend_buffer* buffer) { return buffer && buffer->buft == &buffer_type; }

Weight* find_weight(const ggml_tensor* tensor) {
  if (tensor && tensor->view_src) tensor = tensor->view_src;
  return tensor && is_sparq_buffer(tensor->buffer) ? static_cast<Weight*>(tensor->extra) : nullptr;
}

}  // namespace sparq_ggml
