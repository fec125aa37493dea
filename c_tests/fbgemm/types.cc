// What the three types do besides multiplying.
#include "support.h"

#include <climits>
#include <cmath>
#include <type_traits>

#include "fbgemm/ConvUtils.h"
#include "fbgemm/FbgemmI8Spmdm.h"
#include "fbgemm/Utils.h"

using namespace fbgemm;

namespace {

using Pair = std::array<int, 2>;

static_assert(sizeof(conv_param_t<>) == 92, "FBGEMM's layout");
static_assert(std::is_copy_constructible<CompressedSparseColumn>::value &&
                  !std::is_copy_assignable<CompressedSparseColumn>::value &&
                  !std::is_default_constructible<CompressedSparseColumn>::value,
              "FBGEMM's special members");

void matrix_reports_its_sizes() {
  CompressedSparseColumn b(10, 4);
  CHECK(b.ColPtr() == std::vector<int32_t>(5, 0) && b.Values().empty() && b.NumOfRows() == 10 && b.NumOfCols() == 4);
  b.ColPtr().back() = 2;
  CHECK(b.NumOfNonZeros() == 2 && b.Density() == 0.05 && b.IsHyperSparse());
  b.ColPtr().push_back(3);
  CHECK(b.NumOfCols() == 5 && b.Density() == 0.06 && !b.IsHyperSparse());
  const CompressedSparseColumn empty(0, 3);
  CHECK(std::isnan(empty.Density()) && !empty.IsHyperSparse());
}

void sizes_are_derived() {
  const conv_param_t<> conv(1, 4, 6, {7, 8}, 2, {3, 2}, {1, 2}, {1, 2, 3, 4});
  CHECK((conv.IN_DIMP == Pair{11, 14}) && (conv.OUT_DIM == Pair{9, 7}) && !conv.transposed);
  CHECK(conv.toString() == "MB:1, IC:4, OC:6, IH:7, IW:8, G:2, KH:3, KW:2, stride_H:1, stride_W:2, pad_H:1, pad_W:2, "
                           "pad_H:3, pad_W:4, dilation_H:1, dilation_W:1");
  const conv_param_t<> up(1, 1, 1, {4, 5}, 1, {3, 3}, {2, 3}, {1, 0, 1, 2}, {1, 2}, {1, 0}, true);
  CHECK((up.IN_DIMP == Pair{6, 11}) && (up.OUT_DIM == Pair{8, 15}));
  const conv_param_t<1> truncated(1, 1, 1, {2}, 1, {3}, {2}, {0, 0});
  CHECK(truncated.OUT_DIM[0] == 1);
  CHECK(truncated.toString() == "MB:1, IC:1, OC:1, IW:2, G:1, KW:3, stride_W:2, pad_W:0, pad_W:0, dilation_W:1");
  CHECK((block_type_t{1, 2, 3, 4}.toString() == "row start:1, row size:2, col start:3, col size:4"));
}

std::string refusal(int ic, int oc, int groups, int stride, int pad) {
  try {
    return conv_param_t<>(1, ic, oc, {7, 7}, groups, {3, 3}, {1, stride}, {pad, 0, 0, 0}).toString();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

void bad_geometry_throws() {
  CHECK(refusal(4, 4, 3, 1, 0) == "groups = 3 does not divide number of input channels = 4");
  CHECK(refusal(6, 4, 3, 1, 0) == "groups = 3 does not divide number of output channels = 4");
  CHECK(refusal(4, 4, 0, 1, 0) == "groups = 0 must be at least 1");
  CHECK(refusal(4, 4, 1, 0, 0) == "stride = 0 must be at least 1");
  CHECK(refusal(4, 4, 1, 1, INT_MAX) == "IN_DIMP = 2147483654 does not fit an int");
}

}  // namespace

int main() {
  matrix_reports_its_sizes();
  sizes_are_derived();
  bad_geometry_throws();
}
