// Prints a digest for each of many seeded meta calls, to be built on gemmlowp's Arm code and on the drop-in. The calls
// keep clear of the original's faults: the depth is 1 to 2048, and the shift 1 to 31.
#include "guarded.hpp"

#include "meta/legacy_multi_thread_gemm.h"

using namespace gemmlowp::meta;

namespace {

const int THREADS = 2;

struct Operands {
  int m, n, k;
  uint8_t* scratch;
  const uint8_t *lhs, *rhs;
};

// `tail` holds the arguments between k and the result.
template <typename R, typename Gemm, typename Gemv, typename Strided, typename Single, typename... Tail>
void print_digests(const Operands& in, Gemm gemm, Gemv gemv, Strided strided, Single single, Tail... tail) {
  static gemmlowp::WorkersPool pool;
  const int stride = in.n + 3;
  const Guarded<R> result(in.m * stride);
  const auto print = [&result] {
    printf(" %016" PRIx64, digest_bytes(DIGEST_START, result.begin(), result.bytes()));
    memset(result.begin(), 0, result.bytes());
  };
  gemm(&pool, THREADS, in.scratch, in.lhs, in.rhs, in.m, in.n, in.k, tail..., result.begin());
  print();
  gemv(&pool, THREADS, in.scratch, in.lhs, in.rhs, in.n, in.k, tail..., result.begin());
  print();
  strided(in.scratch, in.lhs, in.rhs, in.m, in.n, in.k, tail..., result.begin(), stride);
  print();
  single(in.scratch, in.lhs, in.rhs, in.n, in.k, tail..., result.begin());
  print();
}

}  // namespace

#define FUNCTIONS(T) multi_thread_gemm_##T, multi_thread_gemv_##T, gemm_##T##_strided, gemv_##T

int main() {
  uint64_t state = 1;
  const auto draw = [&state](int lo, int hi) { return static_cast<int32_t>(uniform(&state, lo, hi)); };
  for (int call = 0; call < 150; ++call) {
    const int m = draw(1, 40), n = draw(1, 70), k = draw(1, call % 10 ? 100 : 2048);
    const Guarded<uint8_t> scratch(gemm_q8_scratch(m, n, k, THREADS));
    const Guarded<uint8_t> lhs(m * k, &state, 0, 255), rhs(n * k, &state, 0, 255);
    const Operands in = {m, n, k, scratch.begin(), lhs.begin(), rhs.begin()};
    const int32_t lhs_offset = draw(-300, 50), rhs_offset = draw(-300, 50);
    const int32_t sum_offset = draw(-100000, 100000), multiplier = draw(1, 300), shift = draw(14, 26);
    printf("%d x %d x %d:", m, n, k);
    print_digests<uint8_t>(in, FUNCTIONS(q8), lhs_offset, rhs_offset, sum_offset, multiplier, shift);
    print_digests<int32_t>(in, FUNCTIONS(i32), lhs_offset, rhs_offset);
    print_digests<float>(in, FUNCTIONS(f), lhs_offset, rhs_offset, 1.0f / multiplier);
    putchar('\n');
  }
}
