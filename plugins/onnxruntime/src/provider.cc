#include "provider.h"

#include <algorithm>
#include <utility>

#include "gain.h"
#include "pool.h"

namespace sparq_ep {
namespace {

// Older runtimes number the fused nodes afresh in each graph that they offer, and then refuse the repeated names.
constexpr Version kNamesFusedNodesApart{1, 24, 4};

void take(const std::vector<Node*>& nodes, Entry& entry) {
  for (Node* node : nodes) {
    node->is_claimed = node->is_absorbed = true;
    entry.fused.push_back(node->short_op());
  }
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session_options)
    : OrtEp{},
      options_(session_options),
      replacements_(session_options),
      report_(options_.report_path),
      context_(std::make_shared<sparq::Context>(session_pool(options_.threads))) {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guard([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
  };
  GetPreferredDataLayout = [](OrtEp* self, OrtEpDataLayout* layout) noexcept -> OrtStatus* {
    *layout = static_cast<Provider*>(self)->layout_change_.layout();
    return nullptr;
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count, OrtNodeComputeInfo** kernels,
               OrtNode**) noexcept {
    return guard([&] {
      std::vector<std::unique_ptr<Kernel>> compiled;
      for (size_t index = 0; index < count; index++) {
        compiled.push_back(
            static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[index]), Ort::ConstNode(fused[index])));
      }
      for (auto& kernel : compiled) *kernels++ = kernel.release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (size_t index = 0; index < count; index++) delete static_cast<Kernel*>(kernels[index]);
  };
}

void Provider::claim(Ort::ConstGraph handle, OrtEpGraphSupportInfo* support) {
  Graph graph(handle);
  const std::string graph_name = handle.GetName();
  std::vector<Claim> claims;
  std::vector<Group> groups;
  kernels_.clear();
  layout_change_.start(graph);
  for (Node& node : graph.nodes) {
    if (!is_product(node) || node.is_absorbed) continue;
    // After it has inlined a function, the runtime offers the graph again, with the nodes that were left assigned.
    if (node.is_claimed && report_.has(graph_name, node)) continue;
    Entry& entry = report_.add(graph_name, node);
    try {
      require_claimable(graph, node);
      if (auto attention = claim_attention(node, entry)) groups.push_back(std::move(*attention));
      else claims.push_back(claim_layer(node, entry));
    } catch (const std::exception& reason) {
      entry.reason = reason.what();
    }
  }

  for (Group& group : group_layers(std::move(claims))) groups.push_back(std::move(group));
  for (Group& group : groups) {
    std::vector<const OrtNode*> nodes;
    for (const Node* node : group.nodes) nodes.push_back(node->handle);
    const OrtNodeFusionOptions fusion{kApiVersion, group.drops_constants};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
    kernels_[group.nodes[0]->output()->name] = std::move(group.kernel);
  }
}

void Provider::require_claimable(const Graph& graph, const Node& node) const {
  require(!node.is_claimed, "another provider has it");
  require(!is_fused(node), "an optimizer has fused it; use the model from before that");
  require(node.unsupported.empty(), (node.unsupported + " is not supported").c_str());
  require(!options_.saves_context, "the session saves a compiled model; see ep.context_enable");
  require(runtime_version >= kNamesFusedNodesApart || !(graph.is_subgraph || has_compiled_),
          "a layer in a subgraph or a function needs ONNX Runtime 1.24.4");
}

std::optional<Group> Provider::claim_attention(Node& node, Entry& entry) {
  auto group = match_attention(node, entry);
  if (!group) return std::nullopt;
  require_original_constants(group->nodes);
  entry.format = "attention";
  entry.weights = "none";
  take(group->nodes, entry);
  return group;
}

Claim Provider::claim_layer(Node& node, Entry& entry) try {
  Match match = match_product(node, options_);
  entry.outputs = match.outputs;
  entry.depth = match.depth;
  require_original_constants(match.nodes);
  auto attention = has_packed_product(node) ? std::make_unique<PackedAttention>(node, match.outputs) : nullptr;
  const bool has_choice = !options_.claims_all && !node.is_channels_last;
  if (has_choice) require_gain(match);
  Layer layer(match);
  if (has_choice) require_gain(match, layer);
  layout_change_.add(match);

  const sparq_operator_info info = layer.info(1);
  entry.zeros = 1 - info.density;
  entry.format = format_name(info.format);
  entry.weights = layer.weights;
  take(match.nodes, entry);
  return {std::move(match), std::move(layer), &entry, std::move(attention)};
} catch (const std::exception&) {
  // No other provider can run a replaced convolution. The runtime may have removed a Transpose that kept it from an
  // epilogue that cannot be taken, so it is matched again as if its output were needed.
  if (!node.is_channels_last || std::exchange(node.output()->escapes, true)) throw;
  return claim_layer(node, entry);
}

void Provider::require_original_constants(const std::vector<Node*>& nodes) {
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs) {
      const bool is_replaced = input && input->is_constant && replacements_.has(input->name);
      require(!is_replaced, "add_initializer replaces one of its constants, which a provider cannot read");
    }
  }
}

std::unique_ptr<Kernel> Provider::compile(Ort::ConstGraph nodes, Ort::ConstNode fused) {
  for (const Ort::ConstNode& node : nodes.GetNodes()) {
    auto found = kernels_.extract(node.GetOutputs().at(0).GetName());
    if (!found) continue;
    found.mapped()->attach(fused, context_);
    has_compiled_ = true;
    return std::move(found.mapped());
  }
  throw std::runtime_error("sparq: the node " + fused.GetName() + " was not claimed");
}

}  // namespace sparq_ep
