// One session's provider: it claims nodes, and hands the runtime a kernel for each group of them.
#pragma once

#include <memory>
#include <vector>

#include "groups.h"
#include "options.h"
#include "report.h"

namespace sparq_ep {

class Provider : public OrtEp {
 public:
  explicit Provider(const OrtSessionOptions* session_options);

 private:
  void claim(Ort::ConstGraph handle, OrtEpGraphSupportInfo* support);
  std::unique_ptr<Kernel> compile(Ort::ConstGraph nodes, Ort::ConstNode fused);

  Options options_;
  Report report_;
  std::shared_ptr<const sparq::Context> context_;
  // Operators are prepared before they are claimed, since sparq may refuse one. The runtime compiles each graph's
  // groups before it offers the next graph.
  std::vector<Group> claimed_;
};

}  // namespace sparq_ep
