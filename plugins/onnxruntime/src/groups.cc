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
  return is_whole && !node->is_claimed && !node->input(0)->is_constant ? node : nullptr;
}

// Whether these layers can take over their quantizer, since nothing else reads it.
bool can_absorb(const Node& quantizer, const std::vector<Claim*>& readers) {
  const auto is_private = [&](const Value* value) {
    return !value->escapes && value->consumers.size() == readers.size();
  };
  const auto has_residual = [](const Claim* claim) { return claim->match.residual != nullptr; };
  return std::all_of(quantizer.outputs.begin(), quantizer.outputs.end(), is_private) &&
         (readers.size() == 1 || std::none_of(readers.begin(), readers.end(), has_residual));
}

Port port(const Value* value) { return {value ? value->name : ""}; }

}  // namespace

std::vector<Group> group(std::vector<Claim> claims, const std::shared_ptr<const sparq::Context>& context,
                         bool is_timed) {
  std::vector<Group> groups;
  const auto add = [&](const std::vector<Claim*>& members, const Node* quantizer) {
    Group& group = groups.emplace_back(Group{{}, std::make_unique<Kernel>(context)});
    Kernel& kernel = *group.kernel;
    const Match& first = members[0]->match;
    kernel.residual = port(first.residual);
    if (quantizer) {
      kernel.quantization = SPARQ_INPUT_PER_TENSOR;
      kernel.input = port(quantizer->input(0));
      group.nodes.push_back(quantizer->handle);
    } else {
      kernel.quantization = first.rounds_rows ? SPARQ_INPUT_PER_ROW : SPARQ_INPUT_FIXED;
      kernel.input = port(first.input);
      kernel.input_scale = port(first.input_scale_value);
      kernel.input_zero_point = port(first.input_zero_point_value);
    }
    for (Claim* claim : members) {
      if (quantizer) claim->entry->fused.insert(claim->entry->fused.begin(), quantizer->op);
      for (const Node* node : claim->match.nodes) group.nodes.push_back(node->handle);
      kernel.steps.push_back({std::move(claim->layer), port(claim->match.output), is_timed ? claim->entry : nullptr});
    }
  };

  // Names keep the order the same in every process.
  std::map<std::pair<std::string, int64_t>, std::vector<Claim*>> by_input;
  for (Claim& claim : claims) {
    const Match& match = claim.match;
    if (quantizer_of(match) || (match.rounds_rows && !match.residual))
      by_input[{match.input->name, match.depth}].push_back(&claim);
    else add({&claim}, nullptr);
  }
  for (const auto& [input, readers] : by_input) {
    const Node* quantizer = quantizer_of(readers[0]->match);
    if (!quantizer || can_absorb(*quantizer, readers)) {
      add(readers, quantizer);
    } else {
      for (Claim* claim : readers) add({claim}, nullptr);
    }
  }
  return groups;
}

}  // namespace sparq_ep
