// An index of one of ONNX Runtime's graphs, for matching patterns. It is valid while that graph is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensor.h"

namespace sparq_ep {

struct Node;
using Ops = std::initializer_list<std::string_view>;

struct Value {
  Ort::ConstValueInfo handle;
  std::string name;
  Type type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  // What the file declares or the runtime infers. It is absent if the rank is unknown, and an unknown size is negative
  // and may have a name. A file can declare a stale shape, so this may guide a choice but no result may rest on it.
  std::optional<Shape> shape_hint;
  std::vector<std::string> axis_names;
  // The runtime holds each run to the hint, as it does for the model's inputs.
  bool is_shape_checked = false;
  Node* producer = nullptr;
  std::vector<Node*> consumers;
  // It is an output of the graph, or is read inside a subgraph.
  bool escapes = false;
  bool is_constant = false;
  std::optional<Tensor::File> file;

  std::optional<Tensor> constant() const;
  // Its value, if it is one constant f32 of at most this rank.
  std::optional<float> number(size_t rank = 1) const;
  // Whether it is a constant f32 that is close to `wanted`, and cannot raise the rank of what it meets.
  bool is_number(float wanted) const;
  // The one node that reads it, if that is free and one of `ops`.
  Node* only_consumer(Ops ops) const;
  // The node that makes it, if that is free and one of `ops`, and if only one node reads the value.
  Node* private_producer(Ops ops) const;
};

struct Node {
  Ort::ConstNode handle;
  std::string name;
  // The domain stands in front, unless it is ONNX's own.
  std::string op;
  std::vector<Value*> inputs, outputs;
  // The runtime has turned this convolution's images to NHWC for this provider, so no other can run it.
  bool is_channels_last = false;
  // Some provider has it, and `is_absorbed` tells whether that is a match in this graph.
  bool is_claimed = false, is_absorbed = false;
  // It names an attribute or an operand whose meaning the provider does not know, or else is empty.
  std::string unsupported;

  bool is(Ops ops) const { return std::find(ops.begin(), ops.end(), op) != ops.end(); }
  // Only a free node may become part of a match.
  bool is_free() const { return !is_claimed && unsupported.empty(); }
  std::string short_op() const { return op.substr(op.rfind('.') + 1); }

  // These are null for an operand that was left out.
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Value* output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : nullptr; }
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

  // They are in topological order.
  std::deque<Node> nodes;
  // It is the body of an If, a Loop or a Scan.
  const bool is_subgraph;

 private:
  Value* find(Ort::ConstValueInfo handle);

  std::filesystem::path folder_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace sparq_ep
