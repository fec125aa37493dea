// Finds attention: the loose pattern, and the nodes that hold no weights.
#include <numeric>

#include "loose_attention.h"

namespace sparq_ep {
namespace {

// A logit that is added to a number this low is lost in the rounding, so a Where that puts it there acts as an Add.
constexpr float kHighestFill = -1e20f;
// Older runtimes give other results at padded positions in ONNX's Attention and in GroupQueryAttention.
constexpr Version kMasksAsSparqDoes{1, 28, 0};

// The permutation of a Transpose, or nothing if it is not given or not valid.
Shape permutation_of(const Node& node) {
  const Shape permutation = node.attribute("perm", Shape());
  Shape axes(permutation.size());
  std::iota(axes.begin(), axes.end(), 0);
  const bool is_valid = axes.size() >= 2 && std::is_permutation(axes.begin(), axes.end(), permutation.begin());
  return is_valid ? permutation : Shape();
}

// Whether the value is expected to be one number. A run is right, though slower, if it is not.
bool looks_like_scale(const Value& value) {
  const auto& hint = value.shape_hint;
  if (!hint) return false;
  const bool is_vector_of_unknown_length = hint->size() == 1 && hint->front() < 0;
  return is_vector_of_unknown_length || *hint == Shape(hint->size(), 1);
}

// The input of a Mul or a Div that scales the other one, or null.
const Value* scale_of(const Node& node) {
  if (looks_like_scale(*node.input(1))) return node.input(1);
  return node.op == "Mul" && looks_like_scale(*node.input(0)) ? node.input(0) : nullptr;
}

// Walks back from an input of a product through Transpose nodes, and scales if `takes_scales`. It stops at the last
// value whose innermost axis holds the channels, since sparq reads those fastest without gaps. `channel_axis` counts
// back from the input's last axis. The result is absent if there is no such value.
std::optional<LooseAttention::Operand> match_operand(const Value* value, int64_t channel_axis, bool takes_scales,
                                                     std::vector<Node*>& nodes) {
  std::optional<LooseAttention::Operand> best;
  std::vector<LooseAttention::Transform> transforms;
  std::vector<Node*> pending;
  while (true) {
    if (channel_axis == 0) {
      best = {value, transforms};
      nodes.insert(nodes.end(), pending.begin(), pending.end());
      pending.clear();
    }
    Node* node = value->private_producer({"Transpose", "Mul", "Div"});
    if (!node) return best;
    LooseAttention::Transform transform;
    if (node->op == "Transpose") {
      transform.permutation = permutation_of(*node);
      const auto rank = static_cast<int64_t>(transform.permutation.size());
      if (channel_axis >= rank) return best;
      channel_axis = rank - 1 - transform.permutation[rank - 1 - channel_axis];
      value = node->input(0);
    } else {
      const Value* scale = takes_scales ? scale_of(*node) : nullptr;
      if (!scale) return best;
      transform.factor = scale;
      transform.divides = node->op == "Div";
      value = node->other_input(scale);
    }
    transforms.insert(transforms.begin(), std::move(transform));
    pending.push_back(node);
  }
}

// Absorbs the scales and then the masks that follow the first product, and gives the value after them.
const Value* match_logits(const Value* logits, LooseAttention& kernel, std::vector<Node*>& nodes) {
  while (Node* node = logits->only_consumer({"Mul", "Div"})) {
    const Value* scale = scale_of(*node);
    if (!scale || scale == logits) break;
    kernel.scales.push_back({{}, scale, node->op == "Div"});
    nodes.push_back(node);
    logits = node->output();
  }
  while (Node* node = logits->only_consumer({"Add", "Where"})) {
    if (node->op == "Add") {
      kernel.masks.push_back({node->other_input(logits), std::nullopt});
    } else {
      const bool when = node->input(2) == logits;
      const auto fill = node->input(when ? 1 : 2)->number();
      if (!fill || !(*fill <= kHighestFill)) break;
      kernel.masks.push_back({node->input(0), fill, when});
    }
    nodes.push_back(node);
    logits = node->output();
  }
  return logits;
}

// PyTorch exports Where(IsNaN(p), 0, p) after the Softmax, for rows that are wholly masked.
const Value* match_zeros_for_nan(const Value* probabilities, LooseAttention& kernel, std::vector<Node*>& nodes) {
  if (probabilities->escapes || probabilities->consumers.size() != 2) return probabilities;
  for (Node* test : probabilities->consumers) {
    Node* where = test->op == "IsNaN" && test->is_free() ? test->output()->only_consumer({"Where"}) : nullptr;
    if (!where || where->input(2) != probabilities || where->input(1)->number() != 0.f) continue;
    kernel.zeroes_nan = true;
    nodes.insert(nodes.end(), {test, where});
    return where->output();
  }
  return probabilities;
}

// The rank that the value is expected to have, or 0.
int64_t expected_rank(const Value& value) {
  if (value.producer && value.producer->op == "Transpose") return permutation_of(*value.producer).size();
  return value.shape_hint ? value.shape_hint->size() : 0;
}

void require_usual_operand(const Value& value, size_t channel_axis) {
  require(expected_rank(value) >= 2, "attention's operands are not known to be matrices");
  const bool has_hint = value.shape_hint && value.shape_hint->size() >= 2;
  const int64_t channels = has_hint ? value.shape_hint->rbegin()[channel_axis] : -1;
  require(channels != 0 && channels <= kLargestHead, "attention's heads are empty or have over 576 channels");
  require(!value.producer || value.producer->short_op() != "DequantizeLinear", "attention's operands are quantized");
}

// There is no group unless a Softmax follows the product.
std::optional<Group> match_loose_attention(Node& first, Entry& entry) {
  if (first.input(1)->is_constant) return std::nullopt;
  auto kernel = std::make_unique<LooseAttention>(first.name, entry);
  std::vector<Node*> nodes{&first};
  const Value* logits = match_logits(first.output(), *kernel, nodes);
  Node* softmax = logits->only_consumer({"Softmax"});
  if (!softmax) return std::nullopt;
  nodes.push_back(softmax);

  require(first.input(0)->type == kF32, "the input is not f32");
  const Value* probabilities = match_zeros_for_nan(softmax->output(), *kernel, nodes);
  Node* second = probabilities->only_consumer({"MatMul"});
  require(second && second->input(0) == probabilities && !second->input(1)->is_constant,
          "its Softmax does not lead only to a product with the values");
  nodes.push_back(second);
  require_usual_operand(*first.input(0), 0);
  require_usual_operand(*first.input(1), 1);
  require_usual_operand(*second->input(1), 0);
  const int64_t rank =
      std::max({expected_rank(*logits), expected_rank(*first.input(0)), expected_rank(*first.input(1))});
  kernel->softmax_flattens = softmax->handle.GetSinceVersion() < 13;
  kernel->softmax_axis = softmax->attribute<int64_t>("axis", kernel->softmax_flattens ? 1 : -1);
  require(kernel->softmax_axis == -1 || kernel->softmax_axis == rank - 1, "its Softmax runs along another axis");

  const auto keys = match_operand(first.input(1), 1, /*takes_scales=*/true, nodes);
  require(keys.has_value(), "attention's keys do not come through a Transpose");
  kernel->keys = *keys;
  kernel->queries = *match_operand(first.input(0), 0, /*takes_scales=*/true, nodes);
  kernel->values = *match_operand(second->input(1), 0, /*takes_scales=*/false, nodes);

  if (Node* transpose = second->output()->only_consumer({"Transpose"})) {
    const Shape permutation = permutation_of(*transpose);
    if (!permutation.empty() && permutation.back() + 1 == static_cast<int64_t>(permutation.size())) {
      kernel->output_permutation = permutation;
      nodes.push_back(transpose);
    }
  }
  kernel->output = kernel->output_permutation.empty() ? second->output() : nodes.back()->output();
  return Group{std::move(nodes), std::move(kernel), /*drops_constants=*/false};
}

}  // namespace

std::optional<Group> match_attention(Node& node, Entry& entry) {
  if (node.op == "MatMul") return match_loose_attention(node, entry);
  const auto make = node.op == "Attention"                           ? make_onnx_attention
                    : node.op == "com.microsoft.MultiHeadAttention"  ? make_multi_head_attention
                    : node.op == "com.microsoft.GroupQueryAttention" ? make_group_query_attention
                                                                     : nullptr;
  if (!make) return std::nullopt;
  require(make == make_multi_head_attention || runtime_version >= kMasksAsSparqDoes,
          "this attention needs ONNX Runtime 1.28, since older ones mask it otherwise");
  require(node.input(0)->type == kF32, "the input is not f32");
  require(!node.input(2) || node.input(2)->type == kF32, "the values are not f32");
  return Group{{&node}, make(node, entry), /*drops_constants=*/false};
}

}  // namespace sparq_ep
