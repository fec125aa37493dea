#include "groups.h"

#include <algorithm>
#include <map>

namespace sparq_ep {
namespace {

// The DynamicQuantizeLinear that makes all of the layer's input, if any.
Node* quantizer_of(const Match& match) {
  Node* node = match.input->producer;
  const std::vector<Value*> values{match.input, match.input_scale_value, match.input_zero_point_value};
  const bool is_whole = node && node->op == "DynamicQuantizeLinear" && node->outputs == values;
  return is_whole && node->is_free() && !node->input(0)->is_constant ? node : nullptr;
}

// Whether the kernel rounds each row of an f32 input for this layer.
bool rounds_rows(const Claim& claim) { return claim.match.input->type == kF32 && claim.layer.has_run_time_scales; }

// Whether the layer needs nothing of a run but its quantized input.
bool may_share_input(const Claim* claim) {
  return !claim->match.residual && !claim->attention && claim->layer.input_factors.empty();
}

// Whether these layers can take over their quantizer, since nothing else reads it.
bool can_absorb(const Node& quantizer, const std::vector<Claim*>& readers) {
  const auto is_private = [&](const Value* value) {
    return !value->escapes && value->consumers.size() == readers.size();
  };
  return std::all_of(quantizer.outputs.begin(), quantizer.outputs.end(), is_private) &&
         (readers.size() == 1 || std::all_of(readers.begin(), readers.end(), may_share_input));
}

Group make_group(const std::vector<Claim*>& members, Node* quantizer) {
  const Match& first = members[0]->match;
  auto kernel = std::make_unique<LayerKernel>(first.core->name);
  std::vector<Node*> nodes;
  const auto& attention = members[0]->attention;
  const bool drops_constants = !first.input->is_constant && !(attention && attention->reads_constants());
  kernel->residual = first.residual;
  if (quantizer) {
    kernel->quantization = SPARQ_INPUT_PER_TENSOR;
    kernel->input = quantizer->input(0);
    nodes.push_back(quantizer);
  } else {
    kernel->quantization = rounds_rows(*members[0]) ? SPARQ_INPUT_PER_ROW : SPARQ_INPUT_FIXED;
    kernel->input = first.input;
    kernel->input_scale = first.input_scale_value;
    kernel->input_zero_point = first.input_zero_point_value;
  }
  for (Claim* claim : members) {
    if (quantizer) claim->entry->fused.insert(claim->entry->fused.begin(), quantizer->op);
    nodes.insert(nodes.end(), claim->match.nodes.begin(), claim->match.nodes.end());
    kernel->steps.push_back({std::move(claim->layer), claim->match.output, claim->entry, std::move(claim->attention)});
  }
  return {std::move(nodes), std::move(kernel), drops_constants};
}

}  // namespace

std::vector<Group> group_layers(std::vector<Claim> claims) {
  std::vector<Group> groups;
  // Names keep the order the same in every process.
  std::map<std::pair<std::string, int64_t>, std::vector<Claim*>> by_input;
  for (Claim& claim : claims) {
    const Match& match = claim.match;
    if (quantizer_of(match) || (rounds_rows(claim) && may_share_input(&claim))) {
      by_input[{match.input->name, match.depth}].push_back(&claim);
    } else {
      groups.push_back(make_group({&claim}, nullptr));
    }
  }
  for (const auto& [input, readers] : by_input) {
    Node* quantizer = quantizer_of(readers[0]->match);
    if (!quantizer || can_absorb(*quantizer, readers)) {
      groups.push_back(make_group(readers, quantizer));
    } else {
      for (Claim* claim : readers) groups.push_back(make_group({claim}, nullptr));
    }
  }
  return groups;
}

}  // namespace sparq_ep
