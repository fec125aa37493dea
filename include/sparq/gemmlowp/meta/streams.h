// The memory layouts of the operands and the result of gemmlowp's template product. Strides are in bytes.
#ifndef SPARQ_GEMMLOWP_META_STREAMS_H_
#define SPARQ_GEMMLOWP_META_STREAMS_H_

#include "base.h"

namespace gemmlowp {
namespace meta {

// The result. `count` is never read.
struct RowMajor {
  int count, stride;
};

// An operand that has element d of line x at [x * stride + d]. `count` must equal k. Each result that uses the line
// gains multiplicative_sum_offset * (the sum of the line) + additive_sum_offset.
struct RowMajorWithSum {
  int count, stride, multiplicative_sum_offset, additive_sum_offset;
};

// The same, with that element at [d * stride + x].
struct ColumnMajorWithSum {
  int count, stride, multiplicative_sum_offset, additive_sum_offset;
};

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_STREAMS_H_
