// The template API where the original is no guide: its faults, a host's own pool, and bad input.
#include "guarded.hpp"
#include "refusal.h"

#include <algorithm>
#include <thread>

#include "meta/legacy_multi_thread_gemm.h"
#include "meta/multi_thread_gemm.h"
#include "meta/multi_thread_transform.h"

using namespace gemmlowp::meta;

namespace {

// A context and a pool as TensorFlow has them: unrelated to gemmlowp's classes.
struct Host {
  int threads;
  size_t tasks_run;

  int max_num_threads() const { return threads; }
  Host* workers_pool() { return this; }

  void Execute(const std::vector<gemmlowp::Task*>& tasks) {
    CHECK(!tasks.empty() && tasks.size() <= static_cast<size_t>(threads));
    std::vector<std::thread> workers;
    for (gemmlowp::Task* task : tasks) workers.emplace_back([task] { task->Run(); });
    for (std::thread& worker : workers) worker.join();
    for (gemmlowp::Task* task : tasks) delete task;
    tasks_run += tasks.size();
  }
};

typedef GemmParams<uint8_t, int32_t, RowMajorWithSum, ColumnMajorWithSum, QuantizedStaticPreprocessedAsInt32, RowMajor>
    Product;

// Both operands are row-major matrices without gaps. The streams add what these zero points would, and `constant`.
Product product(int m, int n, int k, const uint8_t* lhs, const uint8_t* rhs, int32_t* result, int constant = 0) {
  return {m, n, k, lhs, rhs, result, nullptr, {k, k, -120, k * 127 * 120}, {k, n, -127, constant}, {{k}, {0, 4 * n}}};
}

template <typename Context>
void check_product(Context* context, int m, int n, int k, int constant) {
  uint64_t state = 1;
  const Guarded<uint8_t> lhs(m * k, &state, 200, 255), rhs(k * n, &state, 200, 255);
  const Guarded<int32_t> result(m * n);
  const Product params = product(m, n, k, lhs.begin(), rhs.begin(), result.begin(), constant);
  MultiThreadGemm<Context, GemmExecutorPackRHS, Product, 1, 8, 8>(context, params);
  for (int at = 0; at < m * n; ++at) {
    int32_t sum = constant;
    for (int d = 0; d < k; ++d) sum += (lhs[at / n * k + d] - 127) * (rhs[d * n + at % n] - 120);
    CHECK_MSG(result[at] == sum, "%d x %d x %d: element %d", m, n, k, at);
  }
}

void products_of_any_size_on_any_context() {
  Host one = {1, 0}, negative = {-1, 0}, three = {3, 0};
  SimpleContext<Host> no_pool(3, nullptr);
  for (int constant : {0, 5}) {
    check_product(&one, 3, 5, 0, constant);
    check_product(&one, 3, 5, 5000, constant);
    check_product(&negative, 2, 20000, 2, constant);
  }
  if (too_large(3e7)) return;
  check_product(&no_pool, 200, 200, 300, 0);
  check_product(&three, 200, 200, 300, 0);
  CHECK(one.tasks_run == 0 && negative.tasks_run == 0 && three.tasks_run > 1);
}

void transforms_on_the_hosts_pool() {
  const int rows = 300000, count = 7;
  uint64_t state = 2;
  const Guarded<uint8_t> input(rows * count, &state, 0, 255), bias(count, &state, 0, 255);
  const Guarded<int32_t> sums(rows * count);
  Host host = {3, 0};
  typedef Transform1DParams<uint8_t, int32_t, BiasAdd<uint8_t>> Add;
  const Add add = {input.begin(), sums.begin(), nullptr, {0, 0, 1, 0, 0, 256, 0, 0, 1, count, rows, bias.begin()}};
  MultiThreadTransform1D<Host, Add, 16>(&host, add);
  CHECK(host.tasks_run > 1);

  typedef Transform1DParams<uint8_t, uint8_t, MinMax<uint8_t>> Clamp;
  MultiThreadTransform1D<Host, Clamp, 16>(&host, {input.begin(), input.begin(), nullptr, {9, 200, rows * count}});
  for (int at = 0; at < rows * count; ++at) {
    CHECK(sums[at] / 256 == bias[at % count] && input[at] == std::min(std::max(sums[at] % 256, 9), 200));
  }
}

template <typename Params>
void multiply(const Params& params) {
  Gemm<GemmExecutorPackLHS, Params, 2, 4, 8>(params);
}

template <typename Params>
void convert(const Params& params) {
  Transform1D<Params, 16>(params);
}

void bad_products() {
  const uint8_t bytes[12] = {};
  int32_t out[6];
  const Product good = product(2, 3, 4, bytes, bytes, out);
  Product bad;
#define REFUSED(words, change) CHECK_REFUSED(words, out, bad = good; bad.change; multiply(bad))
  REFUSED("m = -1", m = -1);
  REFUSED("n = -1", n = -1);
  CHECK_REFUSED("k = -1", out, multiply(product(2, 3, -1, bytes, bytes, out)));
  REFUSED("lhs is null", lhs = nullptr);
  REFUSED("rhs is null", rhs = nullptr);
  REFUSED("result is null", result = nullptr);
  REFUSED("left_stream.stride = 3", left_stream.stride = 3);
  REFUSED("right_stream.stride = 2", right_stream.stride = 2);
  REFUSED("output_stream.stride = 8", fused_kernel.output_stream.stride = 8);
  REFUSED("output_stream.stride = 13", fused_kernel.output_stream.stride = 13);
  REFUSED("left_stream.count = 5", left_stream.count = 5);
  REFUSED("right_stream.count = 5", right_stream.count = 5);
  REFUSED("kernel.count = 5", fused_kernel.kernel.count = 5);
#undef REFUSED
  CHECK_REFUSED("context is null", out, MultiThreadGemm<Host, GemmExecutorPackLHS, Product, 2, 4, 8>(nullptr, good));
  CHECK_REFUSED("right_stream is null", out, const sparq_meta_stream left = {bytes, false, 4, 0, 0};
                sparq_meta_stream_gemm_i32(nullptr, 2, 3, 4, &left, nullptr, out, 12));

  typedef RowMajorWithSum Rows;
  typedef GemmParams<int8_t, int32_t, Rows, Rows, QuantizedStaticPreprocessedAsInt32, RowMajor> SignedInput;
  typedef GemmParams<uint8_t, int32_t, Rows, Rows, QuantizedStaticPreprocessedAsFloat, RowMajor> WrongResult;
  CHECK_REFUSED("left_stream is not", out, multiply(SignedInput()));
  CHECK_REFUSED("fused_kernel has no form", out, multiply(WrongResult()));
}

void bad_transforms() {
  const uint8_t bytes[6] = {};
  int32_t out[6];
  typedef Transform1DParams<uint8_t, int32_t, BiasAdd<uint8_t>> Add;
  const Add good = {bytes, out, nullptr, {0, 0, 1, 0, 0, 1, 0, 0, 1, 3, 2, bytes}};
  Add bad;
#define REFUSED(words, change) CHECK_REFUSED(words, out, bad = good; bad.change; convert(bad))
  REFUSED("count = -1", kernel.count = -1);
  REFUSED("rows = -1", kernel.rows = -1);
  REFUSED("input is null", input = nullptr);
  REFUSED("bias is null", kernel.bias = nullptr);
  REFUSED("output is null", output = nullptr);
#undef REFUSED
  CHECK_REFUSED("context is null", out, MultiThreadTransform1D<Host, Add, 16>(nullptr, good));
  typedef Transform1DParams<int32_t, int32_t, MinMax<int32_t>> WideClamp;
  CHECK_REFUSED("kernel has no form", out, convert(WideClamp{out, out, nullptr, {0, 1, 6}}));
}

void empty_calls_need_no_arrays() {
  sparq_set_last_error(SPARQ_OK, "");
  multiply(product(0, 3, 4, nullptr, nullptr, nullptr));
  convert(Transform1DParams<float, uint8_t, Quantize>());
  CHECK(!*sparq_last_error());
}

}  // namespace

int main() {
  products_of_any_size_on_any_context();
  transforms_on_the_hosts_pool();
  bad_products();
  bad_transforms();
  empty_calls_need_no_arrays();
  CHECK(ResolveMaxThreads(0) > 0 && ResolveMaxThreads(7) == 7);
  CHECK(GemmExecutorPackRHSCacheFriendly<>::EstimateScratchSize(Product(), 2, 4, 8) > 0);
}
