// Gemv against a plain loop, for both definitions of mifloat. Whole numbers make every order of the sums exact.
#include "guarded.hpp"
#include "refusal.h"

#include <cmath>
#include <type_traits>

#include "micro/ops/utils/gemv.h"

namespace {

using micro::mifloat;

static_assert(std::is_empty<micro::ops::Gemv<mifloat>>::value, "clients hold it by value");
micro::ops::Gemv<mifloat> gemv;

void gemv_matches_a_plain_loop(int32_t batch, int32_t height, int32_t width, int flags) {
  if (too_large(8.0 * batch * height * width)) return;
  const bool lhs_batched = flags & 1, rhs_batched = flags & 2, has_bias = flags & 4;
  uint64_t state = flags;
  const Guarded<mifloat> lhs((lhs_batched ? batch : 1) * height * width, &state, -20, 20);
  const Guarded<mifloat> rhs((rhs_batched ? batch : 1) * width, &state, -20, 20);
  const Guarded<mifloat> bias(height, &state, -250, 250), output(batch * height);
  for (mifloat& value : output) value = NAN;
  CHECK_MSG(
      gemv.Compute(width ? lhs.begin() : nullptr, width ? rhs.begin() : nullptr, has_bias ? bias.begin() : nullptr,
                   batch, height, width, lhs_batched, rhs_batched, output.begin()) == micro::MACE_SUCCESS,
      "%s", sparq_last_error());
  for (int32_t at = 0; at < batch * height; ++at) {
    const mifloat* row = lhs.begin() + (lhs_batched ? at : at % height) * width;
    const mifloat* vector = rhs.begin() + rhs_batched * (at / height) * width;
    float sum = has_bias ? float(bias[at % height]) : 0;
    for (int32_t w = 0; w < width; ++w) sum += row[w] * vector[w];
    CHECK_MSG(float(output[at]) == float(mifloat(sum)), "%d x %d x %d, flags %d: output %d is %g, not %g", batch,
              height, width, flags, at, float(output[at]), sum);
  }
}

void gemv_refuses_bad_arguments() {
  const Guarded<mifloat> zeros(8);
  const mifloat* x = zeros.begin();
  mifloat out[4];
#define GEMV_REFUSED(words, ...) CHECK_REFUSED(words, out, CHECK(gemv.Compute(__VA_ARGS__) == micro::MACE_INVALID_ARGS))
  GEMV_REFUSED("batch = -1", x, x, x, -1, 2, 2, true, true, out);
  GEMV_REFUSED("lhs_height = -1", x, x, x, 2, -1, 2, true, true, out);
  GEMV_REFUSED("lhs_width = -1", x, x, x, 2, 2, -1, true, true, out);
  GEMV_REFUSED("lhs", nullptr, x, x, 2, 2, 2, true, true, out);
  GEMV_REFUSED("rhs", x, nullptr, x, 2, 2, 2, true, true, out);
  GEMV_REFUSED("output", x, x, x, 2, 2, 2, true, true, nullptr);
  GEMV_REFUSED("lhs", x, x, x, INT32_MAX, INT32_MAX, INT32_MAX, true, true, out);
  CHECK_REFUSED("element_type", out,
                CHECK(sparq_mace_gemv(SPARQ_I8, x, x, x, 1, 2, 2, 1, 1, out) == SPARQ_UNSUPPORTED));
  CHECK(gemv.Compute(nullptr, nullptr, nullptr, 0, 2, 2, true, true, nullptr) == micro::MACE_SUCCESS);
  CHECK(gemv.Compute(nullptr, nullptr, nullptr, 2, 0, 2, true, true, nullptr) == micro::MACE_SUCCESS);
}

void check_gemv() {
  // The original goes wrong in a batch that shares lhs, and in one of height 3.
  const int32_t shapes[][3] = {{1, 1, 1},    {3, 3, 5},  {2, 7, 0},    {4, 1, 33},    {5, 70, 1},
                               {1, 67, 131}, {3, 2, 64}, {20, 70, 90}, {2, 5, 20000}, {2, 4200, 9}};
  for (const auto& shape : shapes) {
    for (int flags = 0; flags < 8; ++flags) gemv_matches_a_plain_loop(shape[0], shape[1], shape[2], flags);
  }
  gemv_refuses_bad_arguments();
}

}  // namespace
