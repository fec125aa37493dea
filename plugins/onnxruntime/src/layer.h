// A match as one of sparq's prepared operators. It outlives the graph.
#pragma once

#include <sparq.hpp>

#include "match.h"

namespace sparq_ep {

struct Layer {
  // Throws sparq's reason if it has no such operator.
  explicit Layer(const Match& match);

  sparq_operator_info info(int64_t rows) const { return shape ? conv.info() : linear.info(rows); }

  std::string name;
  int64_t outputs, depth;
  size_t rank;
  // There is a shape and `conv`, or else `linear`.
  std::optional<sparq_conv_shape> shape;
  sparq::Conv conv;
  sparq::Linear linear;
  // Each run gives the input's scale and zero point: these, unless it has others.
  bool takes_terms;
  float input_scale;
  int32_t input_zero_point;
};

}  // namespace sparq_ep
