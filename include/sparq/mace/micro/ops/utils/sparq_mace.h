// The MACE types that gemm.h and gemv.h share. They come from MACE's own headers if those are on the include path.
#ifndef SPARQ_MACE_H_
#define SPARQ_MACE_H_

// The generated header ends its enumerator lists with a comma, which pedantic C++98 warns about.
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#endif
#include <sparq.h>
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
#include <stdint.h>
#include <string.h>

#if __has_include("micro/base/types.h")
#include "micro/base/types.h"
#include "micro/include/public/micro.h"
#include "micro/ops/utils/matrix.h"
#else
namespace micro {

enum MaceStatus { MACE_SUCCESS, MACE_INVALID_ARGS, MACE_OUT_OF_RESOURCES, MACE_UNSUPPORTED, MACE_RUNTIME_ERROR };

#ifdef MACE_ENABLE_BFLOAT16
// The upper half of a float. Conversion from float truncates.
class BFloat16 {
 public:
  BFloat16() {}
  BFloat16(const BFloat16& other) : data_(other.data_) {}
  explicit BFloat16(float value) { *this = value; }
  explicit BFloat16(int value) { *this = static_cast<float>(value); }

  void operator=(const BFloat16& other) { data_ = other.data_; }
  void operator=(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    data_ = static_cast<uint16_t>(bits >> 16);
  }

  operator float() const {
    const uint32_t bits = static_cast<uint32_t>(data_) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  uint16_t data_;
};
typedef BFloat16 mifloat;
#else
typedef float mifloat;
#endif

namespace ops {
enum MatrixMajor { RowMajor, ColMajor };
}  // namespace ops

}  // namespace micro
#endif

namespace micro {
namespace ops {

inline MaceStatus ToMaceStatus(sparq_status status) {
  switch (status) {
    case SPARQ_OK: return MACE_SUCCESS;
    case SPARQ_INVALID_ARGUMENT: return MACE_INVALID_ARGS;
    case SPARQ_OUT_OF_MEMORY: return MACE_OUT_OF_RESOURCES;
    case SPARQ_UNSUPPORTED: return MACE_UNSUPPORTED;
    default: return MACE_RUNTIME_ERROR;
  }
}

}  // namespace ops
}  // namespace micro

#endif  // SPARQ_MACE_H_
