// EightBitIntGemm against a plain loop, with every transpose and with padded strides. The file uses nothing of sparq's
// own, so CI also builds it against the original library and compares what the two programs print.
#include "guarded.hpp"

#include <algorithm>
#include <climits>
#include <vector>

#include "eight_bit_int_gemm/eight_bit_int_gemm.h"

using namespace gemmlowp::eight_bit_int_gemm;

namespace {

struct Layout {
  int rows, columns;
  bool row_major;
  int padding;
  int stride() const { return (row_major ? columns : rows) + padding; }
  int at(int i, int j) const { return row_major ? i * stride() + j : j * stride() + i; }
  int span() const { return rows && columns ? at(rows - 1, columns - 1) + 1 : 0; }
};

struct Stage {
  int32_t a_offset, b_offset, c_offset, multiplier, shift;
  float scale;
};

const Stage kStages[] = {{-128, -127, 1 << 20, 3, 15, 0.37f},
                         {-75, -91, 74980, 123, 20, -1e-3f},
                         {-128, -128, 100, 1, 0, 0.0f},
                         {0, 0, -20000, 1, 9, 1e-42f},
                         {100000, -70001, INT_MAX, 77777, 24, 3e30f},  // Everything wraps.
                         {-255, 0, 5, -9999, 31, 1.0f}};

uint8_t requantize(uint32_t sum, const Stage& stage) {
  const int64_t scaled = static_cast<int32_t>((sum + stage.c_offset) * stage.multiplier);
  const int64_t rounded = (scaled + (int64_t{1} << stage.shift >> 1)) >> stage.shift;
  return static_cast<uint8_t>(std::min<int64_t>(std::max<int64_t>(rounded, 0), 255));
}

void check_product(int m, int n, int k, int transposes, uint64_t* state) {
  const bool padded = uniform(state, 0, 2) != 0;
  const auto layout = [=](int rows, int columns, int bit) {
    return Layout{rows, columns, (transposes & bit) != 0, padded ? static_cast<int>(uniform(state, 0, 5)) : 0};
  };
  const Layout la = layout(m, k, 1), lb = layout(k, n, 2), lc = layout(m, n, 4);
  const Stage& stage = kStages[uniform(state, 0, sizeof kStages / sizeof *kStages - 1)];
  const BitDepthSetting depth = uniform(state, 0, 1) ? BitDepthSetting::A8B8 : BitDepthSetting::A5B7;
  const Guarded<uint8_t> a(la.span(), state, 0, 255), b(lb.span(), state, 0, 255), bytes(lc.span(), state, 0, 255);
  const Guarded<float> floats(lc.span(), state, 1, 9);

  // The gaps between lines keep their first contents.
  std::vector<uint8_t> expected_bytes(bytes.begin(), bytes.end());
  std::vector<float> expected_floats(floats.begin(), floats.end());
  for (int at = 0; at < m * n; ++at) {
    const int i = at / n, j = at % n;
    uint32_t sum = 0;
    for (int d = 0; d < k; ++d) sum += uint32_t(a[la.at(i, d)] + stage.a_offset) * (b[lb.at(d, j)] + stage.b_offset);
    expected_bytes[lc.at(i, j)] = requantize(sum, stage);
    expected_floats[lc.at(i, j)] = static_cast<int32_t>(sum) * stage.scale;
  }

  EightBitIntGemm(la.row_major, lb.row_major, lc.row_major, m, n, k, a.begin(), stage.a_offset, la.stride(), b.begin(),
                  stage.b_offset, lb.stride(), bytes.begin(), stage.c_offset, stage.multiplier, stage.shift,
                  lc.stride(), depth);
  EightBitIntGemm(la.row_major, lb.row_major, lc.row_major, m, n, k, a.begin(), stage.a_offset, la.stride(), b.begin(),
                  stage.b_offset, lb.stride(), floats.begin(), stage.scale, lc.stride(), depth);
  const uint64_t digest = digest_bytes(DIGEST_START, bytes.begin(), bytes.bytes());
  printf("%dx%dx%d transposes %d: %016" PRIx64 "\n", m, n, k, transposes,
         digest_bytes(digest, floats.begin(), floats.bytes()));
  CHECK(std::equal(bytes.begin(), bytes.end(), expected_bytes.begin()));
  CHECK(std::equal(floats.begin(), floats.end(), expected_floats.begin()));
}

uint8_t single_result(int k, int32_t c_offset, int32_t shift) {
  const uint8_t zero = 0;
  uint8_t c = 77;
  EightBitIntGemm(true, true, true, 1, 1, k, &zero, 0, 1, &zero, 0, 1, &c, c_offset, 1, shift, 1,
                  BitDepthSetting::A8B8);
  return c;
}

}  // namespace

int main() {
  const int shapes[][3] = {{1, 1, 1},    {1, 37, 64}, {41, 1, 65},    {2, 3, 4},    {7, 9, 8},
                           {8, 130, 33}, {33, 65, 3}, {47, 50, 129},  {3, 5, 2057}, {2, 3, 40000},
                           {0, 4, 4},    {4, 0, 4},   {130, 150, 300}};
  uint64_t state = 1;
  for (int threads : {1, 3, 0}) {
    SetMaxNumThreads(threads);
    for (const auto& shape : shapes) {
      if (too_large(1.0 * shape[0] * shape[1] * shape[2])) continue;
      for (int transposes = 0; transposes < 8; ++transposes) {
        check_product(shape[0], shape[1], shape[2], transposes, &state);
      }
    }
    FreePersistentResources();
  }
  // Two differences from the meta functions: the rounding addition does not wrap, and k = 0 writes nothing.
  CHECK(single_result(1, INT_MAX, 24) == 128);
  CHECK(single_result(0, 5, 0) == 77);
}
