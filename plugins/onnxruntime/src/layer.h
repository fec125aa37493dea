// A match as one of sparq's prepared operators. It outlives the graph.
#pragma once

#include <sparq.hpp>

#include "match.h"

namespace sparq_ep {

struct Layer {
  // Throws sparq's reason if it has no such operator.
  explicit Layer(Match match);

  sparq_operator_info info(int64_t rows) const { return shape ? conv.info() : linear.info(rows); }

  int64_t outputs, depth;
  size_t rank, bias_rank;
  Type output_type;
  bool has_activation;
  // The report's word for the weights, such as "int8".
  std::string weights;
  // A layer has a shape and `conv`, or else `linear`.
  std::optional<sparq_conv_shape> shape;
  AutoPad auto_pad;
  sparq::Conv conv;
  sparq::Linear linear;
  // Each run gives the input's scale and zero point, which are the next two unless the run has its own.
  bool has_run_time_scales;
  float input_scale;
  int32_t input_zero_point;
  // Unless this is empty, each input channel is multiplied by its factor before it is rounded.
  std::vector<float> input_factors;

 private:
  void prepare_floats(const Match& match, sparq_layer layer);
  void prepare_bytes(const Match& match, sparq_layer layer, std::vector<float> scales);
  void prepare(const sparq_layer& layer);
};

}  // namespace sparq_ep
