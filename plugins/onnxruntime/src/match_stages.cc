// What may follow a product and become one of its output stages.
#include <algorithm>
#include <cmath>

#include "match.h"

namespace sparq_ep {
namespace {

// The only consumer of `value`, if it is an `op` of it and `number`.
Node* with_number(const Value* value, const char* op, float number) {
  Node* node = value->only_consumer(op);
  return node && node->other_input(value)->is_number(number) ? node : nullptr;
}

// The only consumer of `value`, if it multiplies it by `factor`.
Node* times(const Value* value, const Value* factor) {
  Node* node = value->only_consumer("Mul");
  return node && node->other_input(value) == factor ? node : nullptr;
}

// The nodes of x * (1 + erf(x / sqrt(2))) / 2 that start with `first`, with the factors in any order. The last is the
// end.
std::vector<Node*> loose_gelu(const Value* x, Node* first) {
  const float root = std::sqrt(2.f);
  const bool divides = (first->op == "Div" && first->input(1)->is_number(root)) ||
                       (first->op == "Mul" && first->other_input(x)->is_number(1 / root));
  Node* erf = divides ? first->output()->only_consumer("Erf") : nullptr;
  Node* add = erf ? with_number(erf->output(), "Add", 1) : nullptr;
  Node* next = add ? add->output()->only_consumer("Mul") : nullptr;
  if (!next) return {};
  const Value* factor = next->other_input(add->output());
  if (Node* last = factor == x ? with_number(next->output(), "Mul", .5f) : nullptr)
    return {first, erf, add, next, last};
  if (Node* last = factor->is_number(.5f) ? times(next->output(), x) : nullptr) return {first, erf, add, next, last};
  Node* half = x->consumers[x->consumers[0] == first ? 1 : 0];
  const bool halves = half->op == "Mul" && half->output() == factor && half->other_input(x)->is_number(.5f);
  if (halves && factor->only_consumer("Mul")) return {first, erf, add, half, next};
  return {};
}

// NONE unless the node alone is an activation of its first input.
sparq_activation single_activation(const Node& node) {
  if (node.op == "Relu") return SPARQ_ACTIVATION_RELU;
  if (node.op == "HardSwish") return SPARQ_ACTIVATION_HARD_SWISH;
  if (node.op == "com.microsoft.FastGelu" && !node.input(1)) return SPARQ_ACTIVATION_GELU_TANH;
  if (node.op == "Gelu" || node.op == "com.microsoft.Gelu") {
    return node.attribute<std::string>("approximate", "none") == "tanh" ? SPARQ_ACTIVATION_GELU_TANH
                                                                        : SPARQ_ACTIVATION_GELU;
  }
  const auto has_bound = [&](size_t index, const char* name, float bound) {
    return node.input(index) ? node.input(index)->is_number(bound) : node.attribute(name, NAN) == bound;
  };
  return node.op == "Clip" && has_bound(1, "min", 0) && has_bound(2, "max", 6) ? SPARQ_ACTIVATION_RELU6
                                                                               : SPARQ_ACTIVATION_NONE;
}

// NONE unless the node's input times its output is an activation.
sparq_activation gate_activation(const Node& node) {
  if (node.op == "Sigmoid") return SPARQ_ACTIVATION_SILU;
  const bool is_hard = node.op == "HardSigmoid" && std::abs(6 * node.attribute("alpha", .2f) - 1) < 1e-6f &&
                       node.attribute("beta", .5f) == .5f;
  return is_hard ? SPARQ_ACTIVATION_HARD_SWISH : SPARQ_ACTIVATION_NONE;
}

// Any size of 1 may be broadcast, and sizes with the same symbol may differ. A run can repeat its input's rows or
// images to meet a larger residual, but it cannot repeat outputs or pixels.
bool may_be_residual(const Value& value, const Match& match) {
  if (value.is_constant || match.outputs == 1) return false;
  if (!match.conv) return true;
  const auto& shape = match.output->shape;
  return shape && value.shape && shape->size() == match.rank && value.shape->size() <= match.rank &&
         std::all_of(shape->begin() + 2, shape->end(), [](int64_t size) { return size > 1; });
}

}  // namespace

std::optional<std::vector<float>> read_bias(const Value& value, int64_t outputs, size_t rank) {
  const auto tensor = value.constant();
  if (!tensor || tensor->type != kF32 || tensor->shape.size() > rank) return std::nullopt;
  if (tensor->count != 1 && (static_cast<int64_t>(tensor->count) != outputs || tensor->shape.back() != outputs)) {
    return std::nullopt;
  }
  std::vector<float> bias(outputs);
  for (size_t index = 0; index < bias.size(); index++) bias[index] = tensor->real(index);
  return bias;
}

void match_activation(Match& match) {
  const Value* x = match.output;
  for (Node* first : x->consumers) {
    if (x->escapes || first->is_claimed || x->consumers.size() > 2) return;
    std::vector<Node*> nodes{first};
    sparq_activation activation = SPARQ_ACTIVATION_NONE;
    if (x->consumers.size() == 1) {
      activation = single_activation(*first);
    } else if (activation = gate_activation(*first); activation != SPARQ_ACTIVATION_NONE) {
      nodes.push_back(times(first->output(), x));
    } else {
      activation = SPARQ_ACTIVATION_GELU;
      nodes = loose_gelu(x, first);
    }
    if (activation == SPARQ_ACTIVATION_NONE || nodes.empty() || !nodes.back()) continue;
    for (Node* node : nodes) match.absorb(node);
    match.activation = activation;
    return;
  }
}

void match_float_stages(Match& match) {
  if (Node* add = match.output->only_consumer("Add"); add && !match.has_bias() && !match.conv) {
    const size_t rank = match.output->shape ? match.output->shape->size() : 1;
    if (const auto bias = read_bias(*add->other_input(match.output), match.outputs, rank)) {
      match.bias = *bias;
      match.absorb(add);
    }
  }
  if (Node* add = match.output->only_consumer("Add"); add && !match.residual) {
    if (Value* other = add->other_input(match.output); may_be_residual(*other, match)) {
      match.residual = other;
      match.absorb(add);
    }
  }
  match_activation(match);
}

}  // namespace sparq_ep
