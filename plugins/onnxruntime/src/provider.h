// One session's provider: it claims nodes, and hands the runtime a kernel for each group of them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "groups.h"
#include "layout.h"
#include "options.h"
#include "report.h"

namespace sparq_ep {

class Provider : public OrtEp {
 public:
  explicit Provider(const OrtSessionOptions* session_options);

 private:
  void claim(Ort::ConstGraph handle, OrtEpGraphSupportInfo* support);
  // These throw the reason if the nodes stay with the runtime.
  void require_claimable(const Graph& graph, const Node& node) const;
  std::optional<Group> claim_attention(Node& node, Entry& entry);
  Claim claim_layer(Node& node, Entry& entry);
  void require_original_constants(const std::vector<Node*>& nodes);
  std::unique_ptr<Kernel> compile(Ort::ConstGraph nodes, Ort::ConstNode fused);

  Options options_;
  Replacements replacements_;
  Report report_;
  std::shared_ptr<const sparq::Context> context_;
  // Operators are prepared before they are claimed, since sparq may refuse one. The runtime compiles each graph's
  // groups before it offers the next graph. The key is the first output of one of the group's nodes.
  std::map<std::string, std::unique_ptr<Kernel>> kernels_;
  bool has_compiled_ = false;
  LayoutChange layout_change_;
};

}  // namespace sparq_ep
