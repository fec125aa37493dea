// The kernel of prepared layers: one convolution, or linear layers that read the same input.
#pragma once

#include <vector>

#include "kernel.h"
#include "layer.h"
#include "microsoft_attention.h"
#include "report.h"

namespace sparq_ep {

struct Step {
  Layer layer;
  Port output;
  Entry* entry;
  // Unless this is null, it reads the layer's result and writes the outputs.
  std::unique_ptr<PackedAttention> attention;
};

class LayerKernel : public Kernel {
 public:
  using Kernel::Kernel;

  // Unless this is FIXED, the input is f32 and is quantized once for all steps.
  sparq_input_quantization quantization = SPARQ_INPUT_FIXED;
  Port input, input_scale, input_zero_point;
  // Only a kernel of one step has a residual.
  Port residual;
  std::vector<Step> steps;

 private:
  // The scale and the zero point of an integer input: one of each, or one for each row.
  struct InputQuantization {
    std::vector<float> scales;
    std::vector<int32_t> zero_points;
  };

  void connect(const Connector& connector) override;
  void run(const Call& call) const override;
  void run_conv(const Call& call, Tensor x) const;
  void run_linear(const Call& call, Tensor x) const;
  // Replaces an f32 input with its bytes, if the layers need that.
  InputQuantization quantize(const Call& call, Tensor& x) const;
  template <typename Work>
  void write_output(const Call& call, const Step& step, Tensor& x, Shape product, const Work& compute) const;
};

}  // namespace sparq_ep
