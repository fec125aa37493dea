#include "graph.h"

#include <cmath>
#include <stdexcept>

namespace sparq_ep {

int32_t Tensor::integer(size_t index) const {
  if (count == 1) index = 0;
  const auto* bytes = static_cast<const uint8_t*>(data);
  if (type == kU8) return bytes[index];
  if (type == kI8) return static_cast<int8_t>(bytes[index]);
  if (type == kI32) return static_cast<const int32_t*>(data)[index];
  if (type != kU4 && type != kI4) throw std::runtime_error("a constant has an unsupported type");
  const int32_t nibble = bytes[index / 2] >> index % 2 * 4 & 15;
  return type == kI4 ? (nibble ^ 8) - 8 : nibble;
}

std::optional<Tensor> Value::constant() const {
  Ort::ConstValue value{nullptr};
  if (is_constant) Ort::ThrowOnError(handle.GetInitializer(value));
  if (!value || !value.IsTensor()) return std::nullopt;
  const auto info = value.GetTensorTypeAndShapeInfo();
  return Tensor{info.GetElementType(), info.GetShape(), info.GetElementCount(), value.GetTensorRawData()};
}

bool Value::is_number(float number) const {
  const auto tensor = constant();
  return tensor && tensor->type == kF32 && tensor->count == 1 && tensor->shape.size() <= 1 &&
         std::abs(tensor->real(0) - number) <= 1e-6f * std::abs(number);
}

Node* Value::only_consumer(const std::string& op) const {
  return !escapes && consumers.size() == 1 && consumers[0]->op == op && !consumers[0]->is_claimed ? consumers[0]
                                                                                                  : nullptr;
}

Graph::Graph(Ort::ConstGraph graph) {
  for (const Ort::ConstNode& handle : graph.GetNodes()) {
    Node& node = nodes.emplace_back();
    const std::string domain = handle.GetDomain();
    node.handle = handle;
    node.op = (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") + handle.GetOperatorType();
    node.is_claimed = !handle.GetEpName().empty();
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
    if (node.name.empty() && !node.outputs.empty() && node.output()) node.name = node.output()->name;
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
  // Inference gives some values no type, which the runtime reports as an error.
  const OrtTypeInfo* type = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(handle, &type)).IsOK() || !type) return &value;
  if (Ort::ConstTypeInfo(type).GetONNXType() != ONNX_TYPE_TENSOR) return &value;
  const auto info = Ort::ConstTypeInfo(type).GetTensorTypeAndShapeInfo();
  value.type = info.GetElementType();
  if (info.HasShape()) value.shape = info.GetShape();
  return &value;
}

}  // namespace sparq_ep
