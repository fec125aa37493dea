// What may follow a product and become part of its epilogue.
#include <algorithm>
#include <cmath>

#include "match.h"

namespace sparq_ep {
namespace {

// The only consumer of `value`, if it is an `op` of it and `number`.
Node* with_number(const Value* value, const char* op, float number) {
  Node* node = value->only_consumer({op});
  return node && node->other_input(value)->is_number(number) ? node : nullptr;
}

// The only consumer of `value`, if it multiplies it by `factor`.
Node* times(const Value* value, const Value* factor) {
  Node* node = value->only_consumer({"Mul"});
  return node && node->other_input(value) == factor ? node : nullptr;
}

// The nodes of x * (1 + erf(x / sqrt(2))) / 2 that start with `first`, with the factors in any order. The last node
// gives the result.
std::vector<Node*> loose_gelu(const Value* x, Node* first) {
  const float root = std::sqrt(2.f);
  const bool divides = (first->op == "Div" && first->input(1)->is_number(root)) ||
                       (first->op == "Mul" && first->other_input(x)->is_number(1 / root));
  Node* erf = divides ? first->output()->only_consumer({"Erf"}) : nullptr;
  Node* add = erf ? with_number(erf->output(), "Add", 1) : nullptr;
  Node* next = add ? add->output()->only_consumer({"Mul"}) : nullptr;
  if (!next) return {};

  const Value* factor = next->other_input(add->output());
  if (factor == x) return {first, erf, add, next, with_number(next->output(), "Mul", .5f)};
  if (factor->is_number(.5f)) return {first, erf, add, next, times(next->output(), x)};
  Node* half = factor->private_producer({"Mul"});
  const bool halves = half && half->other_input(x)->is_number(.5f) && (half->input(0) == x || half->input(1) == x);
  return {first, erf, add, half, halves ? next : nullptr};
}

// The result is NONE unless the node alone is an activation of its first input.
sparq_activation single_activation(const Node& node) {
  if (node.op == "Relu") return SPARQ_ACTIVATION_RELU;
  if (node.op == "HardSwish") return SPARQ_ACTIVATION_HARD_SWISH;
  if (node.op == "com.microsoft.FastGelu" && !node.input(1)) return SPARQ_ACTIVATION_GELU_TANH;
  if (node.is({"Gelu", "com.microsoft.Gelu"})) {
    const auto approximation = node.attribute<std::string>("approximate", "none");
    if (approximation == "none") return SPARQ_ACTIVATION_GELU;
    if (approximation == "tanh") return SPARQ_ACTIVATION_GELU_TANH;
  }
  const auto has_bound = [&](size_t index, const char* name, float bound) {
    return node.input(index) ? node.input(index)->is_number(bound) : node.attribute(name, NAN) == bound;
  };
  const bool is_relu6 = node.op == "Clip" && has_bound(1, "min", 0) && has_bound(2, "max", 6);
  return is_relu6 ? SPARQ_ACTIVATION_RELU6 : SPARQ_ACTIVATION_NONE;
}

// The result is NONE unless the node's input times its output is an activation.
sparq_activation gate_activation(const Node& node) {
  if (node.op == "Sigmoid") return SPARQ_ACTIVATION_SILU;
  const bool is_hard = node.op == "HardSigmoid" && std::abs(6 * node.attribute("alpha", .2f) - 1) < 1e-6f &&
                       node.attribute("beta", .5f) == .5f;
  return is_hard ? SPARQ_ACTIVATION_HARD_SWISH : SPARQ_ACTIVATION_NONE;
}

// Absorbs a FastGelu or a BiasGelu, whose second input is a bias.
bool match_gelu_with_bias(Match& match) {
  Node* gelu = match.output->only_consumer({"com.microsoft.FastGelu", "com.microsoft.BiasGelu"});
  const auto bias = gelu && gelu->input(1) ? gelu->input(1)->constant() : std::nullopt;
  if (!bias || bias->shape != Shape{match.outputs} || !match_bias(*gelu->input(1), match)) return false;
  match.activation = gelu->op == "com.microsoft.FastGelu" ? SPARQ_ACTIVATION_GELU_TANH : SPARQ_ACTIVATION_GELU;
  match.absorb(gelu);
  return true;
}

// Whether the hints allow the residual to be larger than the product along some axis.
bool may_repeat_product(const Value& product, const Value& residual) {
  if (!product.shape_hint || !residual.shape_hint || residual.shape_hint->size() > product.shape_hint->size()) {
    return true;
  }
  const size_t missing = product.shape_hint->size() - residual.shape_hint->size();
  for (size_t axis = 0; axis < residual.shape_hint->size(); axis++) {
    const std::string& name = residual.axis_names[axis];
    const bool has_same_name = !name.empty() && name == product.axis_names[axis + missing];
    if ((*residual.shape_hint)[axis] != 1 && (*product.shape_hint)[axis + missing] <= 1 && !has_same_name) return true;
  }
  return false;
}

}  // namespace

bool match_bias(const Value& value, Match& match) {
  const auto tensor = value.constant();
  if (!tensor || tensor->type != kF32) return false;
  const bool is_per_output = tensor->count == static_cast<size_t>(match.outputs) && !tensor->shape.empty() &&
                             tensor->shape.back() == match.outputs;
  if (tensor->count != 1 && !is_per_output) return false;
  match.bias.resize(match.outputs);
  for (size_t index = 0; index < match.bias.size(); index++) match.bias[index] = tensor->real(index);
  match.bias_rank = tensor->shape.size();
  return true;
}

void match_activation(Match& match) {
  const Value* x = match.output;
  if (x->escapes || x->consumers.size() > 2) return;
  for (Node* first : x->consumers) {
    if (!first->is_free()) return;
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

void match_float_epilogue(Match& match) {
  if (!match.has_bias() && !match.conv) {
    if (match_gelu_with_bias(match)) return;
    Node* add = match.output->only_consumer({"Add"});
    if (add && match_bias(*add->other_input(match.output), match)) match.absorb(add);
  }
  const Value* product = match.output;
  Node* add = product->only_consumer({"Add"});
  if (add && !match.residual && !add->other_input(product)->is_constant) {
    match.residual = add->other_input(product);
    match.absorb(add);
    // With an activation in the epilogue, a product that is broadcast must be computed again for each repeat.
    if (may_repeat_product(*product, *match.residual)) return;
  }
  match_activation(match);
}

}  // namespace sparq_ep
