#define MACE_ENABLE_BFLOAT16
#include "gemm_client.h"

#include <cfloat>

namespace {

uint16_t upper_half(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return micro::BFloat16(value).data_;
}

void conversion_truncates() {
  static_assert(sizeof(micro::BFloat16) == 2 && alignof(micro::BFloat16) == 2, "the library reads it as uint16_t");
  CHECK(micro::BFloat16(259) == 258 && micro::BFloat16(-259.0f) == -258 && micro::BFloat16(511) == 510);
  CHECK(micro::BFloat16(FLT_MAX).data_ == 0x7F7F);
  CHECK(upper_half(0x7FC00000) == 0x7FC0 && upper_half(0x7F800001) == 0x7F80);
}

// The last item's lhs starts at element 2^31. Its pages stay unwritten, so they cost no memory.
void offsets_are_64_bit() {
  const int32_t batch = 2049, depth = 1 << 20;
  // The levels share the code that steps through a batch, and the portable one takes seconds to read this much.
  if (too_large(1.0 * batch * depth) || strcmp(sparq_isa(), "portable") == 0) return;
  const Guarded<mifloat> lhs(int64_t{batch} * depth), rhs(depth), output(batch);
#ifdef __linux__
  madvise(lhs.begin(), lhs.bytes(), MADV_HUGEPAGE);  // Only to take fewer faults.
#endif
  lhs.end()[-1] = 3.0f;
  rhs.end()[-1] = 5.0f;
  CHECK(gemm.Compute(lhs.begin(), rhs.begin(), batch, 1, 1, depth, RowMajor, ColMajor, RowMajor, true, false,
                     output.begin()) == MACE_SUCCESS);
  CHECK(output[0] == 0 && output[batch - 1] == 15);
}

}  // namespace

int main() {
  check_gemm("mace-gemm-bf16.tsv");
  conversion_truncates();
  offsets_are_64_bit();
}
