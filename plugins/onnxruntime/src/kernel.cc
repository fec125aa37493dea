#include "kernel.h"

#include <algorithm>
#include <cstring>

#include "pool.h"

namespace sparq_ep {
namespace {

bool find_port(Port& port, const std::vector<Ort::ConstValueInfo>& values) {
  const auto is_port = [&](const Ort::ConstValueInfo& value) { return value && value.GetName() == port.name; };
  port.index = std::find_if(values.begin(), values.end(), is_port) - values.begin();
  return port.index < values.size();
}

}  // namespace

void Connector::input(Port& port) const {
  if (port && !find_port(port, inputs_)) throw std::runtime_error("sparq: a fused node lost its input " + port.name);
}

void Connector::output(Port& port) const {
  if (port && !find_port(port, outputs_)) port = Port();
}

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto a_start = reinterpret_cast<uintptr_t>(a), b_start = reinterpret_cast<uintptr_t>(b);
  return a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

void keep_apart(Tensor& input, const void* output, size_t bytes) {
  const size_t input_bytes = input.count * element_bytes(input.type);
  if (!overlap(input.data, input_bytes, output, bytes)) return;
  auto storage = scratch<char>(input_bytes);
  input.data = std::memcpy(storage.get(), input.data, input_bytes);
  input.storage = std::move(storage);
}

Kernel::Kernel(std::string name) : OrtNodeComputeInfo{}, name_(std::move(name)) {
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return guard([&] {
      const Kernel& kernel = *static_cast<const Kernel*>(self);
      current_call = call;
      try {
        kernel.run({Ort::KernelContext(call), *kernel.context_});
      } catch (const std::exception& error) {
        throw std::runtime_error("sparq: in the node " + kernel.name_ + ", " + error.what());
      }
    });
  };
}

void Kernel::attach(Ort::ConstNode fused, std::shared_ptr<const sparq::Context> context) {
  context_ = std::move(context);
  connect(Connector(fused));
}

}  // namespace sparq_ep
