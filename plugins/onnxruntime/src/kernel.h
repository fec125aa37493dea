// What runs in place of a group of nodes: layers that read the same input.
#pragma once

#include <memory>
#include <vector>

#include "layer.h"
#include "report.h"

namespace sparq_ep {

// A context whose tasks run on the pool of the session that is calling.
sparq::Context session_pool(int32_t threads);

// One of the fused node's inputs or outputs. It has no name if it is absent.
struct Port {
  std::string name;
  size_t index = 0;

  explicit operator bool() const { return !name.empty(); }
};

struct Step {
  Layer layer;
  Port output;
  // Null unless runs are to be timed.
  Entry* entry;
};

struct Kernel : OrtNodeComputeInfo {
  explicit Kernel(std::shared_ptr<const sparq::Context> context);

  // Finds the ports among those of the fused node.
  void connect(Ort::ConstNode node);

  // Unless it is FIXED, the input is f32 and is quantized once for all steps.
  sparq_input_quantization quantization = SPARQ_INPUT_FIXED;
  Port input, input_scale, input_zero_point;
  // Only a single step has one.
  Port residual;
  std::vector<Step> steps;

 private:
  void run(OrtKernelContext* call) const;
  void run_conv(Ort::KernelContext call) const;
  void run_linear(Ort::KernelContext call) const;

  std::shared_ptr<const sparq::Context> context_;
};

}  // namespace sparq_ep
