// MACE is not packaged, so this tree stands in for the three headers that define its types.
#pragma once
#include <stdint.h>

namespace micro {
#ifdef MACE_ENABLE_BFLOAT16
struct BFloat16 {
  uint16_t data_;
};
typedef BFloat16 mifloat;
#else
typedef float mifloat;
#endif
}  // namespace micro
