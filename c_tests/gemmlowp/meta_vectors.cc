// The conformance vectors through all 18 meta functions.
#define SPARQ_GEMMLOWP_STANDALONE
#include "guarded.hpp"
#include "refusal.h"

#include <algorithm>
#include <string>

#include "meta/legacy_multi_thread_gemm.h"

using namespace gemmlowp::meta;

namespace {

uint64_t digest_row(uint64_t digest, const float* row, int n) { return digest_floats(digest, row, n); }
template <typename R>
uint64_t digest_row(uint64_t digest, const R* row, int n) { return digest_bytes(digest, row, n * sizeof(R)); }

// Draws an operand that starts `skew` bytes past a 64-byte boundary.
struct Operand {
  Operand(const tsv& row, uint64_t* state, int64_t count, const char* lo, const char* hi)
      : storage((tsv_int(&row, "skew") + count + 63) / 64 * 64), data(storage.begin() + tsv_int(&row, "skew")) {
    const int64_t low = tsv_int(&row, lo), high = tsv_int(&row, hi);
    std::generate_n(data, count, [=] { return static_cast<uint8_t>(uniform(state, low, high)); });
  }
  Guarded<uint8_t> storage;
  uint8_t* data;
};

// `tail` holds the arguments between k and the result.
template <typename R, typename Size, typename Gemm, typename Gemv, typename Strided, typename Single, typename... Tail>
void check_row(tsv& row, Size gemm_scratch, Size gemv_scratch, Gemm gemm, Gemv gemv, Strided strided, Single single,
               Tail... tail) {
  const std::string entry = tsv_text(&row, "entry");
  const int m = tsv_int(&row, "m"), n = tsv_int(&row, "n"), k = tsv_int(&row, "k"), stride = tsv_int(&row, "stride");
  const int threads = tsv_int(&row, "threads"), skew = tsv_int(&row, "skew");
  if (too_large(1.0 * m * n * k)) return;
  uint64_t state = tsv_int(&row, "seed");
  const Operand lhs(row, &state, m * k, "lhs_lo", "lhs_hi"), rhs(row, &state, n * k, "rhs_lo", "rhs_hi");
  Guarded<R> storage((skew + m * stride + 63) / 64 * 64);
  memset(storage.begin(), UNWRITTEN, storage.bytes());
  R* result = storage.begin() + skew;

  const bool vector = entry.find("gemv") != std::string::npos;
  Guarded<uint8_t> scratch((vector ? gemv_scratch : gemm_scratch)(m, n, k, threads < 0 ? 1 : threads));
  gemmlowp::WorkersPool pool;
  if (entry.find("multi_thread") == 0) {
    if (vector) gemv(&pool, threads, scratch.begin(), lhs.data, rhs.data, n, k, tail..., result);
    else gemm(&pool, threads, scratch.begin(), lhs.data, rhs.data, m, n, k, tail..., result);
  } else {
    if (vector) single(scratch.begin(), lhs.data, rhs.data, n, k, tail..., result);
    else strided(scratch.begin(), lhs.data, rhs.data, m, n, k, tail..., result, stride);
  }

  uint64_t digest = DIGEST_START;
  for (int i = 0; i < m; ++i) {
    digest = digest_row(digest, result + i * stride, n);
    memset(result + i * stride, UNWRITTEN, n * sizeof(R));
  }
  tsv_check_digest(&row, digest);
  CHECK_MSG(is_unwritten(storage.begin(), storage.bytes()), "line %d: a write outside the result", row.line);
}

}  // namespace

#define FUNCTIONS(T) \
  gemm_##T##_scratch, gemv_##T##_scratch, multi_thread_gemm_##T, multi_thread_gemv_##T, gemm_##T##_strided, gemv_##T

int main() {
  tsv row;
  for (tsv_open(&row, "gemmlowp-meta.tsv"); tsv_next(&row);) {
    const auto column = [&row](const char* name) { return static_cast<int32_t>(tsv_int(&row, name)); };
    const int32_t lhs_offset = column("lhs_offset"), rhs_offset = column("rhs_offset");
    if (strstr(tsv_text(&row, "entry"), "_q8")) {
      check_row<uint8_t>(row, FUNCTIONS(q8), lhs_offset, rhs_offset, column("sum_offset"), column("multiplier"),
                         column("shift"));
    } else if (strstr(tsv_text(&row, "entry"), "_i32")) {
      check_row<int32_t>(row, FUNCTIONS(i32), lhs_offset, rhs_offset);
    } else {
      const uint32_t bits = tsv_hex(&row, "scale_bits");
      float scale;
      memcpy(&scale, &bits, sizeof scale);
      check_row<float>(row, FUNCTIONS(f), lhs_offset, rhs_offset, scale);
    }
  }
}
