// A C++98 caller shaped like MACE's MatMulOp. In a tree it includes the tree's types too, which must not clash.
#include "micro/ops/utils/gemm.h"
#include "micro/ops/utils/gemv.h"
#if __has_include("micro/base/types.h")
#include "micro/base/types.h"
#include "micro/include/public/micro.h"
#include "micro/ops/utils/matrix.h"
#endif

// Both types are the most significant bytes of a float, and these small numbers are exact in both.
static micro::mifloat narrow(float value) {
  micro::mifloat element;
  memcpy(static_cast<void*>(&element), reinterpret_cast<char*>(&value + 1) - sizeof element, sizeof element);
  return element;
}

int main() {
  micro::mifloat operand[6], output[4];
  for (int i = 0; i < 6; ++i) operand[i] = narrow(i + 1);
  const micro::mifloat expected[4] = {narrow(22), narrow(28), narrow(49), narrow(64)};
  micro::ops::Gemm<micro::mifloat> gemm;
  const micro::MaceStatus status =
      gemm.Compute(operand, operand, 1, 2, 3, 3, 2, false, false, false, true, true, output);
  if (status != micro::MACE_SUCCESS || memcmp(output, expected, sizeof output) != 0) return 1;

  const micro::mifloat with_bias[2] = {narrow(15), narrow(34)};
  micro::ops::Gemv<micro::mifloat> gemv;
  if (gemv.Compute(operand, operand, operand, 1, 2, 3, true, true, output) != micro::MACE_SUCCESS) return 1;
  return memcmp(output, with_bias, sizeof with_bias) != 0;
}
