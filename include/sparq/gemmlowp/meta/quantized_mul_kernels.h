// The output types of gemmlowp's template product, each with its conversion of the sums. Each `count` must equal k.
#ifndef SPARQ_GEMMLOWP_META_QUANTIZED_MUL_KERNELS_H_
#define SPARQ_GEMMLOWP_META_QUANTIZED_MUL_KERNELS_H_

#include "streams.h"

namespace gemmlowp {
namespace meta {

// uint8: (sum * multiplicative_offset + rounding_offset) << shift, clamped to 0..255. A negative shift shifts right.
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
