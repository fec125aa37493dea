// gemmlowp's five transforms of `count` elements. Their formulas are in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_TRANSFORM_KERNELS_H_
#define SPARQ_GEMMLOWP_META_TRANSFORM_KERNELS_H_

#include "base.h"

namespace gemmlowp {
namespace meta {

// float to uint8.
struct Quantize {
  float range_min, range_offset, range_scale;
  int count;
};

// uint8 to float.
struct Dequantize {
  float range_min, range_offset, range_scale;
  int count;
};

// int32 to uint8.
struct Requantize {
  float input_range_min, input_range_offset, input_range_scale;
  float output_range_min, output_range_offset, one_over_output_range_scale;
  int count;
};

// uint8 to uint8.
template <typename Type>
struct MinMax {
  Type min, max;
  int count;
};

// Adds one row of uint8 biases to `rows` rows of uint8, giving int32. The offsets of the input and the bias are not
// read.
template <typename BiasType>
struct BiasAdd {
  float input_range_min, input_range_offset, input_range_scale;
  float bias_range_min, bias_range_offset, bias_range_scale;
  float output_range_min, output_range_offset, one_over_output_range_scale;
  int count, rows;
  const BiasType* bias;
};

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_TRANSFORM_KERNELS_H_
