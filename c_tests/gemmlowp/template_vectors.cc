// The conformance vectors through the template API. tools/record-gemmlowp-vectors builds it on the original, with
// RECORDING defined, to print their digests.
#include "guarded.hpp"

#include <cmath>
#include <string>

#include "meta/multi_thread_gemm.h"
#include "meta/multi_thread_transform.h"
#include "meta/quantized_mul_kernels.h"
#include "meta/streams.h"
#include "meta/transform_kernels.h"

#ifndef RECORDING
#define RECORDING 0
#endif

using namespace gemmlowp::meta;

namespace {

typedef SimpleContext<gemmlowp::WorkersPool> Context;

// The original reads a little past its operands.
const int SLACK = RECORDING ? 64 : 0;

uint64_t digest_of(const Guarded<float>& values) {
  return digest_floats(DIGEST_START, values.begin(), values.end() - values.begin());
}
template <typename T>
uint64_t digest_of(const Guarded<T>& values) {
  return digest_bytes(DIGEST_START, values.begin(), values.bytes());
}

// One row of the table.
class Call {
 public:
  Call(const tsv& row, gemmlowp::WorkersPool* pool)
      : m(tsv_int(&row, "m")), n(tsv_int(&row, "n")), k(tsv_int(&row, "k")), gap_(tsv_int(&row, "gap")),
        extreme_(tsv_int(&row, "extreme")), kernel_(tsv_text(&row, "kernel")), streams_(tsv_text(&row, "streams")),
        state_(tsv_int(&row, "seed")), context_(tsv_int(&row, "threads"), pool) {}

  uint64_t digest() {
    if (kernel_ == "q8") return product<uint8_t, QuantizedStaticPreprocessed>();
    if (kernel_ == "i32") return product<int32_t, QuantizedStaticPreprocessedAsInt32>();
    if (kernel_ == "f") return product<float, QuantizedStaticPreprocessedAsFloat>();
    // A braced list draws from left to right.
    if (kernel_ == "Quantize") return transform<float, uint8_t>(Quantize{real(-1, 0), real(0, 1), real(50, 200), n});
    if (kernel_ == "Dequantize") return transform<uint8_t, float>(Dequantize{real(-9, 0), real(0, 9), real(0, 1), n});
    if (kernel_ == "MinMax") return transform<uint8_t, uint8_t>(MinMax<uint8_t>{byte(0, 150), byte(100, 255), n});
    if (kernel_ == "Requantize") {
      return transform<int32_t, uint8_t>(
          Requantize{real(-2, 0), real(-9, 9), real(0, 1) / (1 << 30), real(-3, -1), real(0, 1), real(30, 99), n});
    }
    CHECK(kernel_ == "BiasAdd");
    const Guarded<uint8_t> bias(n + SLACK);
    fill(bias.begin(), n);
    return transform<uint8_t, int32_t>(
        BiasAdd<uint8_t>{real(-9, 0), real(0, 9), real(0, 1), real(-9, 0), real(0, 9), real(0, 1), real(0, 300),
                         real(-9, 9), real(0, 1) * (1 << 25), n, m, bias.begin()});
  }

  const int m, n, k;

 private:
  int32_t draw(int32_t lo, int32_t hi) { return static_cast<int32_t>(uniform(&state_, lo, hi)); }
  int32_t integer(int32_t lo, int32_t hi) { return extreme_ ? draw(INT32_MIN, INT32_MAX) : draw(lo, hi); }
  uint8_t byte(int lo, int hi) { return static_cast<uint8_t>(draw(lo, hi)); }

  float real(int lo, int hi) {
    static const float EXTREMES[] = {0.0f, -0.0f, 0.5f, 1.0f, 1e-40f, 3e9f, -3e9f, 3e38f, INFINITY, -INFINITY, NAN};
    if (extreme_ && draw(0, 7) == 0) return EXTREMES[draw(0, 10)];
    return static_cast<float>(draw(lo * 1000003, hi * 1000003)) / 1000003;
  }

  void set(uint8_t& value) { value = byte(0, 255); }
  void set(int32_t& value) { value = draw(INT32_MIN, INT32_MAX); }
  void set(float& value) { value = real(-1, 2); }
  void set(QuantizedStaticPreprocessedAsInt32& kernel) { kernel = {k}; }
  void set(QuantizedStaticPreprocessedAsFloat& kernel) { kernel = {k, real(-1, 1)}; }
  void set(QuantizedStaticPreprocessed& kernel) {
    kernel = {integer(1, 40), integer(1 << 22, 1 << 23), extreme_ ? draw(-36, 8) : draw(-17, -15), k};
  }

  template <typename T>
  void fill(T* values, int count) {
    for (int i = 0; i < count; ++i) set(values[i]);
  }

  template <typename In, typename Out, typename Kernel>
  uint64_t transform(const Kernel& kernel) {
    const Guarded<In> input(m * n + SLACK);
    const Guarded<Out> output(m * n);
    fill(input.begin(), m * n);
    run(Transform1DParams<In, Out, Kernel>{input.begin(), output.begin(), nullptr, kernel});
    return digest_of(output);
  }

  template <typename Params>
  void run(const Params& params) {
    if (context_.max_num_threads() == 1) Transform1D<Params, 16>(params);
    else MultiThreadTransform1D<Context, Params, 16>(&context_, params);
  }

  // The original's threaded form does not link.
  typedef Transform1DParams<uint8_t, int32_t, BiasAdd<uint8_t>> Add;
  void run(const Add& params) { Transform1D<Add, 16>(params); }

  template <typename Out, typename Kernel>
  uint64_t product() {
    if (streams_ == "RR") return product<Out, Kernel, RowMajorWithSum, RowMajorWithSum>();
    if (streams_ == "RC") return product<Out, Kernel, RowMajorWithSum, ColumnMajorWithSum>();
    if (streams_ == "CR") return product<Out, Kernel, ColumnMajorWithSum, RowMajorWithSum>();
    return product<Out, Kernel, ColumnMajorWithSum, ColumnMajorWithSum>();
  }

  template <typename Out, typename Kernel, typename Left, typename Right>
  uint64_t product() {
    const int left_lines = streams_[0] == 'R' ? m : k, left_stride = m * k / left_lines + gap_;
    const int right_lines = streams_[1] == 'R' ? n : k, right_stride = n * k / right_lines + gap_;
    const int left_size = left_lines * left_stride - gap_, right_size = right_lines * right_stride - gap_;
    const Guarded<uint8_t> lhs(left_size + SLACK), rhs(right_size + SLACK), scratch(RECORDING ? 4 << 20 : 0);
    const Guarded<Out> result(m * (n + gap_) - gap_);
    fill(lhs.begin(), left_size);
    fill(rhs.begin(), right_size);
    memset(result.begin(), 0x5A, result.bytes());

    typedef GemmParams<uint8_t, Out, Left, Right, Kernel, RowMajor> Params;
    Params params = {m, n, k, lhs.begin(), rhs.begin(), result.begin(), scratch.begin(), {}, {}, {}};
    params.left_stream = {k, left_stride, integer(-130, -125), integer(16200 * k, 16300 * k)};
    params.right_stream = {k, right_stride, integer(-130, -125), integer(-999, 999)};
    set(params.fused_kernel.kernel);
    params.fused_kernel.output_stream = {-1, static_cast<int>((n + gap_) * sizeof(Out))};
    typedef GemmExecutorPackLHSCacheFriendly<> Executor;
    if (context_.max_num_threads() == 1) Gemm<Executor, Params, 2, 4, 8>(params);
    else MultiThreadGemm<Context, Executor, Params, 2, 4, 8>(&context_, params);
    return digest_of(result);
  }

  const int gap_;
  const bool extreme_;
  const std::string kernel_, streams_;
  uint64_t state_;
  Context context_;
};

}  // namespace

int main() {
  gemmlowp::WorkersPool pool;
  tsv row;
  for (tsv_open(&row, "gemmlowp-templates.tsv"); tsv_next(&row);) {
    Call call(row, &pool);
    if (RECORDING) printf("%d\t%016" PRIx64 "\n", row.checked++, call.digest());
    else if (!too_large(1.0 * call.m * call.n * call.k)) tsv_check_digest(&row, call.digest());
  }
}
