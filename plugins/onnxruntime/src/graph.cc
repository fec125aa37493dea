#include "graph.h"

#include <cmath>

#include "operators.h"

namespace sparq_ep {

std::optional<Tensor> Value::constant() const {
  require(!file || !handle.IsFromOuterScope(), "the runtime does not show a subgraph the external data of its parent");
  Ort::ConstValue value{nullptr};
  if (is_constant) Ort::ThrowOnError(handle.GetInitializer(value));
  if (!value || !value.IsTensor()) return std::nullopt;
  Tensor tensor(value);
  tensor.file = file;
  if (tensor.file) tensor.file->bytes = value.GetTensorSizeInBytes();
  return tensor;
}

std::optional<float> Value::number(size_t rank) const {
  const auto tensor = constant();
  if (!tensor || tensor->type != kF32 || tensor->count != 1 || tensor->shape.size() > rank) return std::nullopt;
  return tensor->real(0);
}

bool Value::is_number(float wanted) const {
  const auto value = number();
  return value && std::abs(*value - wanted) <= 1e-6f * std::abs(wanted);
}

Node* Value::only_consumer(Ops ops) const {
  if (escapes || consumers.size() != 1) return nullptr;
  return consumers[0]->is(ops) && consumers[0]->is_free() ? consumers[0] : nullptr;
}

Node* Value::private_producer(Ops ops) const {
  if (escapes || consumers.size() != 1 || !producer) return nullptr;
  return producer->is(ops) && producer->is_free() ? producer : nullptr;
}

Graph::Graph(Ort::ConstGraph graph)
    : is_subgraph(graph.GetParentNode() != nullptr),
      folder_(std::filesystem::path(graph.GetModelPath()).parent_path()) {
  for (const Ort::ConstNode& handle : graph.GetNodes()) {
    Node& node = nodes.emplace_back();
    const std::string domain = handle.GetDomain();
    node.handle = handle;
    node.is_channels_last = domain == "com.ms.internal.nhwc";
    const bool is_onnx = domain.empty() || domain == "ai.onnx" || node.is_channels_last;
    node.op = (is_onnx ? "" : domain + ".") + handle.GetOperatorType();
    // While it changes the layout, the runtime marks the nodes of the first claims as this provider's.
    const std::string provider = handle.GetEpName();
    node.is_claimed = !provider.empty() && provider != kName;
    for (const auto& input : handle.GetInputs()) {
      if (Value* value = node.inputs.emplace_back(find(input))) value->consumers.push_back(&node);
    }
    for (const auto& output : handle.GetOutputs()) {
      if (Value* value = node.outputs.emplace_back(find(output))) value->producer = &node;
    }
    for (const auto& input : handle.GetImplicitInputs()) {
      if (Value* value = find(input)) value->escapes = true;
    }
    node.name = handle.GetName();
    if (node.name.empty() && node.output()) node.name = node.output()->name;
    node.unsupported = find_unsupported(node);
  }
  for (const auto& output : graph.GetOutputs()) find(output)->escapes = true;
}

Value* Graph::find(Ort::ConstValueInfo handle) {
  if (!handle) return nullptr;
  const auto [entry, is_new] = values_.try_emplace(handle.GetName());
  Value& value = entry->second;
  if (!is_new) return &value;
  value.handle = handle;
  value.name = entry->first;
  value.is_constant = handle.IsConstantInitializer();
  value.is_shape_checked = !is_subgraph && handle.IsRequiredGraphInput();
  if (value.is_constant) {
    Ort::ExternalInitializerInfo external{nullptr};
    Ort::ThrowOnError(handle.GetExternalInitializerInfo(external));
    if (external) value.file = {folder_ / external.GetFilePath(), external.GetFileOffset(), external.GetByteSize()};
  }

  // Inference gives some values no type, which the runtime reports as an error.
  const OrtTypeInfo* type = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(handle, &type)).IsOK() || !type) return &value;
  if (Ort::ConstTypeInfo(type).GetONNXType() != ONNX_TYPE_TENSOR) return &value;
  const auto info = Ort::ConstTypeInfo(type).GetTensorTypeAndShapeInfo();
  value.type = info.GetElementType();
  if (info.HasShape()) {
    value.shape_hint = info.GetShape();
    for (const char* name : info.GetSymbolicDimensions()) value.axis_names.emplace_back(name ? name : "");
  }
  return &value;
}

}  // namespace sparq_ep
