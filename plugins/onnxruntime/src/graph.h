// An index of one of ONNX Runtime's graphs, for matching patterns. It is valid while that graph is.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime.h"

namespace sparq_ep {

struct Tensor {
  Type type;
  Shape shape;
  size_t count;
  const void* data;

  // Both repeat a single element.
  float real(size_t index) const { return static_cast<const float*>(data)[count == 1 ? 0 : index]; }
  int32_t integer(size_t index) const;
};

struct Node;

struct Value {
  Ort::ConstValueInfo handle;
  std::string name;
  Type type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  // Absent if the rank is unknown. An unknown size is negative.
  std::optional<Shape> shape;
  Node* producer = nullptr;
  std::vector<Node*> consumers;
  // It is an output of the graph, or is read inside a subgraph.
  bool escapes = false;
  bool is_constant = false;

  std::optional<Tensor> constant() const;
  // Whether it is a constant f32 that is close to `number`, and cannot raise the rank of what it meets.
  bool is_number(float number) const;
  // The one node that reads it, if that is an `op` that nobody has claimed.
  Node* only_consumer(const std::string& op) const;
};

struct Node {
  Ort::ConstNode handle;
  std::string name;
  // With the domain in front, unless that is ONNX's own.
  std::string op;
  std::vector<Value*> inputs, outputs;
  bool is_claimed = false;

  // Null if it was left out.
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output() const { return outputs.at(0); }
  // Of two inputs, the one that is not `value`.
  Value* other_input(const Value* value) const { return inputs.at(inputs.at(0) == value ? 1 : 0); }

  template <typename T>
  T attribute(const std::string& wanted, T value) const {
    for (const Ort::ConstOpAttr& attribute : handle.GetAttributes()) {
      if (attribute.GetName() != wanted) continue;
      if constexpr (std::is_same_v<T, Shape>) Ort::ThrowOnError(attribute.GetValueArray(value));
      else Ort::ThrowOnError(attribute.GetValue(value));
    }
    return value;
  }
};

class Graph {
 public:
  explicit Graph(Ort::ConstGraph graph);

  // In topological order.
  std::deque<Node> nodes;

 private:
  Value* find(Ort::ConstValueInfo handle);

  std::unordered_map<std::string, Value> values_;
};

}  // namespace sparq_ep
