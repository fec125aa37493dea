// The checks that hold for both definitions of mifloat: the conformance vectors, odd inputs and bad arguments.
#include "guarded.hpp"
#include "refusal.h"

#include <cmath>
#include <type_traits>
#include <vector>

#include "micro/ops/utils/gemm.h"

using namespace micro;
using namespace micro::ops;

namespace {

static_assert(std::is_empty<Gemm<mifloat>>::value, "clients hold it by value");
Gemm<mifloat> gemm;

void check_row(tsv& row) {
  const auto column = [&row](const char* name) { return static_cast<int32_t>(tsv_int(&row, name)); };
  const int32_t batch = column("batch"), rows = column("rows"), cols = column("cols"), depth = column("depth");
  if (too_large(1.0 * batch * rows * cols * depth)) return;
  const bool lhs_col = column("lhs_col"), rhs_col = column("rhs_col"), out_col = column("out_col");
  const bool lhs_batched = column("lhs_batched"), rhs_batched = column("rhs_batched");
  uint64_t state = tsv_int(&row, "seed");
  const Guarded<mifloat> lhs((lhs_batched ? batch : 1) * rows * depth, &state, column("lhs_lo"), column("lhs_hi"));
  const Guarded<mifloat> rhs((rhs_batched ? batch : 1) * depth * cols, &state, column("rhs_lo"), column("rhs_hi"));
  const Guarded<mifloat> output(batch * rows * cols);
  for (mifloat& value : output) value = NAN;  // Shows if the output is read.

  const MaceStatus status =
      tsv_is(&row, "form", "major")
          ? gemm.Compute(lhs.begin(), rhs.begin(), batch, rows, cols, depth, MatrixMajor(lhs_col), MatrixMajor(rhs_col),
                         MatrixMajor(out_col), lhs_batched, rhs_batched, output.begin())
          : gemm.Compute(lhs.begin(), rhs.begin(), batch, lhs_col ? depth : rows, lhs_col ? rows : depth,
                         rhs_col ? cols : depth, rhs_col ? depth : cols, lhs_col, rhs_col, out_col, lhs_batched,
                         rhs_batched, output.begin());
  CHECK_MSG(status == MACE_SUCCESS, "line %d: %s", row.line, sparq_last_error());
  for (mifloat& value : output) value = value + 0.0f;  // -0.0 is hashed as 0.0.
  tsv_check_digest(&row, digest_bytes(DIGEST_START, output.begin(), output.bytes()));
}

// The one value that every output of a product of two constant matrices has.
float constant_product(int32_t size, int32_t depth, float left, float right) {
  const std::vector<mifloat> lhs(size * depth, mifloat(left)), rhs(size * depth, mifloat(right));
  std::vector<mifloat> output(size * size, mifloat(7));
  CHECK(gemm.Compute(lhs.data(), rhs.data(), 1, size, size, depth, RowMajor, RowMajor, RowMajor, false, false,
                     output.data()) == MACE_SUCCESS);
  for (const mifloat& value : output) CHECK(memcmp(&value, &output[0], sizeof value) == 0);
  return output[0];
}

void odd_inputs_follow_the_original() {
  const float subnormal = std::ldexp(1.0f, -130);
  for (int32_t size : {1, 3, 30}) {
    CHECK(constant_product(size, 1000, 1, 1) == 1000);
    CHECK(constant_product(size, 4, subnormal, 1) == 4 * subnormal);
    CHECK(std::isnan(constant_product(size, 2, 0, INFINITY)));
    CHECK(!std::signbit(constant_product(size, 1, -1, 0)));
    CHECK(constant_product(size, 0, 1, 1) == 0);  // Both operands are null.
  }
  for (int zero = 0; zero < 3; ++zero) {
    CHECK(gemm.Compute(nullptr, nullptr, zero != 0, zero != 1, zero != 2, 5, RowMajor, RowMajor, RowMajor, true, true,
                       nullptr) == MACE_SUCCESS);
  }
}

void bad_arguments_are_refused() {
  const std::vector<mifloat> ones(16, mifloat(1));
  const mifloat* x = ones.data();
  mifloat out[16];
  volatile int two = 2;
  const MatrixMajor R = RowMajor, bad = static_cast<MatrixMajor>(two);
#define REFUSED(words, ...) CHECK_REFUSED(words, out, CHECK(gemm.Compute(__VA_ARGS__) == MACE_INVALID_ARGS))
  REFUSED("batch = -1", x, x, -1, 2, 2, 2, R, R, R, true, true, out);
  REFUSED("m = -1", x, x, 1, -1, 2, 2, R, R, R, true, true, out);
  REFUSED("n = -1", x, x, 1, 2, -1, 2, R, R, R, true, true, out);
  REFUSED("k = -1", x, x, 1, 2, 2, -1, R, R, R, true, true, out);
  REFUSED("a_major = 2", x, x, 1, 2, 2, 2, bad, R, R, true, true, out);
  REFUSED("b_major = 2", x, x, 1, 2, 2, 2, R, bad, R, true, true, out);
  REFUSED("c_major = 2", x, x, 1, 2, 2, 2, R, R, bad, true, true, out);
  REFUSED("null", nullptr, x, 1, 2, 2, 2, R, R, R, true, true, out);
  REFUSED("null", x, nullptr, 1, 2, 2, 2, R, R, R, true, true, out);
  REFUSED("null", x, x, 1, 2, 2, 2, R, R, R, true, true, nullptr);
  REFUSED("", x, x, INT32_MAX, INT32_MAX, INT32_MAX, 1, R, R, R, false, false, out);
  REFUSED("lhs depth = 3 differs from rhs depth = 2", x, x, 1, 2, 3, 2, 3, false, false, false, true, true, out);
  REFUSED("lhs depth = 2 differs from rhs depth = 4", x, x, 1, 2, 3, 3, 4, true, true, false, true, true, out);
}

void check_gemm(const char* vectors) {
  tsv row;
  for (tsv_open(&row, vectors); tsv_next(&row);) check_row(row);
  odd_inputs_follow_the_original();
  bad_arguments_are_refused();
}

}  // namespace
