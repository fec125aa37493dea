// The run-time faults that docs/gemmlowp.md lists for the original, and bad arguments.
#define SPARQ_GEMMLOWP_STANDALONE
#include "guarded.hpp"
#include "refusal.h"

#include <algorithm>
#include <climits>
#include <vector>

#include "eight_bit_int_gemm.h"
#include "meta/legacy_multi_thread_gemm.h"

using namespace gemmlowp::meta;
using namespace gemmlowp::eight_bit_int_gemm;

namespace {

const uint8_t kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Must run before any other refusal.
void only_the_first_error_is_printed() {
  FILE* log = tmpfile();
  const int saved = dup(STDERR_FILENO);
  CHECK(log && dup2(fileno(log), STDERR_FILENO) >= 0);
  int32_t result;
  gemv_i32(nullptr, kOnes, kOnes, -7, 1, 0, 0, &result);
  gemv_i32(nullptr, kOnes, kOnes, -8, 1, 0, 0, &result);
  CHECK(dup2(saved, STDERR_FILENO) >= 0);
  char text[512] = {};
  rewind(log);
  CHECK(fread(text, 1, sizeof text - 1, log) > 0);
  CHECK_MSG(strstr(text, "-7") && !strstr(text, "-8"), "stderr holds: %s", text);
  fclose(log);
}

void sums_are_exact_past_depth_2056() {
  for (int k : {2056, 2057, 3800, 4200}) {
    const std::vector<uint8_t> bytes(k, 255);
    int32_t sum = 0;
    multi_thread_gemm_i32(nullptr, 1, nullptr, bytes.data(), bytes.data(), 1, 1, k, -127, -120, &sum);
    CHECK(sum == k * 128 * 135);
  }
}

// With k = 0 the output stage sees sum_offset alone.
int shifted(int32_t value, int32_t shift) {
  uint8_t result = UNWRITTEN;
  gemv_q8(nullptr, nullptr, nullptr, 1, 0, 9, 9, value, 1, shift, &result);
  return result;
}

void every_shift_is_defined() {
  CHECK(shifted(5, 0) == 5 && shifted(-5, 0) == 0);
  CHECK(shifted(5, 1) == 3 && shifted(1 << 30, 31) == 0 && shifted(INT_MAX, 1) == 0);  // The rounding addition wraps.
  CHECK(shifted(5, -1) == 10 && shifted(-5, -1) == 0 && shifted(2, -31) == 255);
  CHECK(shifted(1, INT_MIN) == 255 && shifted(0, INT_MIN) == 0);
  for (int32_t shift : {32, 224, 225, 257, INT_MAX}) CHECK(shifted(INT_MAX, shift) == 0 && shifted(-5, shift) == 0);
}

// Shapes that overrun the original's scratch. Here any access to it faults.
void scratch_is_never_touched() {
  const int shapes[][4] = {
      {2, 65535, 8, 1}, {2, 524287, 1, 1}, {2, 200000, 1, 2}, {1, 3, 30000, 1}, {2, 1000, 2048, 4}};
  for (const auto& shape : shapes) {
    const int m = shape[0], n = shape[1], k = shape[2], threads = shape[3];
    if (too_large(1.0 * m * n * k)) continue;
    uint64_t state = n;
    const Guarded<uint8_t> lhs(m * k, &state, 0, 255), rhs(n * k, &state, 0, 255), scratch(0);
    const Guarded<int32_t> threaded(m * n), strided(m * n), vector(n);
    multi_thread_gemm_i32(nullptr, threads, scratch.end(), lhs.begin(), rhs.begin(), m, n, k, -127, -3,
                          threaded.begin());
    gemm_i32_strided(scratch.end(), lhs.begin(), rhs.begin(), m, n, k, -127, -3, strided.begin(), n);
    multi_thread_gemv_i32(nullptr, threads, scratch.end(), lhs.begin(), rhs.begin(), n, k, -127, -3, vector.begin());
    for (int at = 0; at < m * n; ++at) {
      int32_t sum = 0;
      for (int d = 0; d < k; ++d) sum += (lhs[at / n * k + d] - 127) * (rhs[at % n * k + d] - 3);
      CHECK(threaded[at] == sum && strided[at] == sum && (at >= n || vector[at] == sum));
    }
  }
}

void scratch_sizes_are_positive_and_no_larger() {
  for (int32_t threads : {INT_MIN, -1, 0, 1, 3, 2048, INT_MAX}) {
    const int64_t count = std::max(threads, 1);
    for (auto size : {gemm_q8_scratch, gemm_i32_scratch, gemm_f_scratch}) {
      CHECK(size(99, 99, 99, threads) > 0 && size(99, 99, 99, threads) <= count << 20);
    }
    for (auto size : {gemv_q8_scratch, gemv_i32_scratch, gemv_f_scratch}) {
      CHECK(size(1, 99, 99, threads) > 0 && size(1, 99, 99, threads) <= count << 17);
    }
  }
}

void meta_refuses_bad_arguments() {
  uint8_t q8[16];
  int32_t i32[16];
  float f[16];
  CHECK_REFUSED("m = -1", q8, multi_thread_gemm_q8(nullptr, 1, nullptr, kOnes, kOnes, -1, 2, 2, 0, 0, 0, 1, 1, q8));
  CHECK_REFUSED("n = -2", f, multi_thread_gemv_f(nullptr, 2, nullptr, kOnes, kOnes, -2, 2, 0, 0, 1.0f, f));
  CHECK_REFUSED("k = -3", i32, gemv_i32(nullptr, kOnes, kOnes, 2, -3, 0, 0, i32));
  CHECK_REFUSED("result_stride = 1", f, gemm_f_strided(nullptr, kOnes, kOnes, 2, 2, 2, 0, 0, 1.0f, f, 1));
  CHECK_REFUSED("lhs", i32, gemv_i32(nullptr, nullptr, kOnes, 2, 2, 0, 0, i32));
  CHECK_REFUSED("rhs", i32, gemv_i32(nullptr, kOnes, nullptr, 2, 2, 0, 0, i32));
  CHECK_REFUSED("result", i32, gemv_i32(nullptr, kOnes, kOnes, 2, 2, 0, 0, nullptr));
}

void eight_bit_refuses_bad_arguments() {
  uint8_t c[16];
  float f[16];
  const auto multiply = [&c](int m, const uint8_t* a, int lda, int ldb, int shift, int ldc, int depth) {
    EightBitIntGemm(true, false, true, m, 3, 4, a, 0, lda, kOnes, 0, ldb, c, 0, 1, shift, ldc, BitDepthSetting(depth));
  };
  multiply(2, kOnes, 4, 4, 0, 3, 0);
  CHECK(c[0] == 4 && c[5] == 4);
  CHECK_REFUSED("m = -2", c, multiply(-2, kOnes, 4, 4, 0, 3, 0));
  CHECK_REFUSED("null", c, multiply(2, nullptr, 4, 4, 0, 3, 0));
  CHECK_REFUSED("lda = 3", c, multiply(2, kOnes, 3, 4, 0, 3, 0));
  CHECK_REFUSED("ldb = -4", c, multiply(2, kOnes, 4, -4, 0, 3, 0));
  CHECK_REFUSED("c_shift = -1", c, multiply(2, kOnes, 4, 4, -1, 3, 0));
  CHECK_REFUSED("c_shift = 32", c, multiply(2, kOnes, 4, 4, 32, 3, 0));
  CHECK_REFUSED("ldc = 2", c, multiply(2, kOnes, 4, 4, 0, 2, 0));
  CHECK_REFUSED("bit_depth = 2", c, multiply(2, kOnes, 4, 4, 0, 3, 2));
  CHECK_REFUSED("bit_depth = -1", f,
                EightBitIntGemm(true, true, true, 2, 2, 2, kOnes, 0, 2, kOnes, 0, 2, f, 1.0f, 2, BitDepthSetting(-1)));
}

}  // namespace

int main() {
  only_the_first_error_is_printed();
  sums_are_exact_past_depth_2056();
  every_shift_is_defined();
  scratch_is_never_touched();
  scratch_sizes_are_positive_and_no_larger();
  meta_refuses_bad_arguments();
  eight_bit_refuses_bad_arguments();
}
