// Has the runtime turn the images of claimed convolutions to NHWC, in which int8 ones are about 1.3 times as fast.
//
// The runtime asks for the provider's layout after each graph's claims. If that is NHWC, it replaces the claimed
// convolutions, puts Transposes around them, cancels most of those, and offers the graph again.
#pragma once

#include <map>
#include <string>

#include "match.h"

namespace sparq_ep {

class LayoutChange {
 public:
  // Starts on a graph. Convolutions that the runtime has just replaced get their names back, for the report.
  void start(Graph& graph);
  void add(const Match& claimed);
  OrtEpDataLayout layout() const { return gains_ && is_safe_ ? OrtEpDataLayout_NHWC : OrtEpDataLayout_NCHW; }

 private:
  bool gains_ = false, is_safe_ = false;
  // The names of the claimed convolutions, by those of their weights.
  std::multimap<std::string, std::string> names_;
};

}  // namespace sparq_ep
