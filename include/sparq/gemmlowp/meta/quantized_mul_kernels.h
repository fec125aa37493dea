// What gemmlowp's template product makes of its sums. Each `count` is the depth.
#ifndef SPARQ_GEMMLOWP_META_QUANTIZED_MUL_KERNELS_H_
#define SPARQ_GEMMLOWP_META_QUANTIZED_MUL_KERNELS_H_

#include "streams.h"

namespace gemmlowp {
namespace meta {

// uint8: (sum * multiplicative_offset + rounding_offset) << shift, clamped. A negative shift goes right.
struct QuantizedStaticPreprocessed {
  int multiplicative_offset, rounding_offset, shift, count;
};

// int32: the sum.
struct QuantizedStaticPreprocessedAsInt32 {
  int count;
};

// float: sum * scale.
struct QuantizedStaticPreprocessedAsFloat {
  int count;
  float scale;
};

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_QUANTIZED_MUL_KERNELS_H_
