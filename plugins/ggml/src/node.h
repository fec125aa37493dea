// Reading a node of ggml's graph.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "ggml.h"

namespace sparq_ggml {

// ggml adds variants of an operator as further operands and parameters, which are null or zero otherwise.
inline bool has_only(const ggml_tensor& node, int operands, int parameters) {
  return std::none_of(node.src + operands, std::end(node.src), [](const ggml_tensor* operand) { return operand; }) &&
         std::none_of(node.op_params + parameters, std::end(node.op_params), [](int32_t value) { return value; });
}

template <typename Element>
Element* element_at(const ggml_tensor& tensor, int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
  const size_t offset = i0 * tensor.nb[0] + i1 * tensor.nb[1] + i2 * tensor.nb[2] + i3 * tensor.nb[3];
  return reinterpret_cast<Element*>(static_cast<char*>(tensor.data) + offset);
}

}  // namespace sparq_ggml
