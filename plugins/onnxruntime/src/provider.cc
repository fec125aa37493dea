#include "provider.h"

#include <algorithm>

#include "gain.h"

namespace sparq_ep {
namespace {

std::string short_op(const Node& node) { return node.op.substr(node.op.rfind('.') + 1); }

void describe(const Claim& claim) {
  const Match& match = claim.match;
  const sparq_operator_info info = claim.layer.info(1);
  Entry& entry = *claim.entry;
  entry.zeros = 1 - info.density;
  entry.format = info.format;
  entry.weights = match.blocks                                       ? std::to_string(match.blocks->bits) + "-bit"
                  : match.weights.type == kF32 && !match.rounds_rows ? "f32"
                                                                     : "int8";
  for (const Node* node : match.nodes) entry.fused.push_back(short_op(*node));
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session_options)
    : OrtEp{},
      options_(session_options),
      report_(options_.report_path),
      context_(std::make_shared<sparq::Context>(session_pool(options_.threads))) {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guard([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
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
  claimed_.clear();
  Graph graph(handle);
  std::vector<Claim> claims;
  for (Node& node : graph.nodes) {
    if (!is_product(node)) continue;
    Entry& entry = report_.add(handle.GetName(), node.name, short_op(node));
    try {
      const Match match = match_product(node, options_);
      entry.outputs = match.outputs;
      entry.depth = match.depth;
      if (!options_.claims_all) require_gain(match);
      Layer layer(match);
      if (!options_.claims_all) require_gain(match, layer);
      describe(claims.emplace_back(Claim{match, std::move(layer), &entry}));
      for (Node* member : match.nodes) member->is_claimed = true;
    } catch (const std::runtime_error& reason) {
      entry.reason = reason.what();
    }
  }
  claimed_ = group(std::move(claims), context_, report_.is_wanted());
  const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
  for (const Group& group : claimed_) {
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, group.nodes.data(), group.nodes.size(), &fusion));
  }
}

std::unique_ptr<Kernel> Provider::compile(Ort::ConstGraph nodes, Ort::ConstNode fused) {
  for (const Ort::ConstNode& node : nodes.GetNodes()) {
    const std::string output = node.GetOutputs().at(0).GetName();
    for (Group& group : claimed_) {
      if (!group.kernel || group.kernel->steps[0].output.name != output) continue;
      group.kernel->connect(fused);
      return std::move(group.kernel);
    }
  }
  throw std::runtime_error("sparq: the node " + fused.GetName() + " was not claimed");
}

}  // namespace sparq_ep
