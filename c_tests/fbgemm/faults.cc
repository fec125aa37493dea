// The faults that docs/fbgemm.md lists for the original, and bad arguments. Calls from several threads are among the
// vectors, and the run at the portable level stands for a CPU without AVX2.
#include "guarded.hpp"
#include "refusal.h"

#include <pthread.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "fbgemm/FbgemmI8Spmdm.h"

using fbgemm::CompressedSparseColumn;
using fbgemm::conv_param_t;

namespace {

// Every column holds `values` in the consecutive rows from `first`. As a convolution it is 1x1.
CompressedSparseColumn repeated_column(int k, int n, int first, const std::vector<int8_t>& values) {
  CompressedSparseColumn b(k, n);
  for (int j = 0; j < n; ++j) {
    for (size_t e = 0; e < values.size(); ++e) {
      b.Values().push_back(values[e]);
      b.RowIdx().push_back(static_cast<int16_t>(first + e));
    }
    b.ColPtr()[j + 1] = b.Values().size();
  }
  b.ICs() = b.RowIdx();
  b.KHs() = b.KWs() = std::vector<int16_t>(b.Values().size(), 0);
  return b;
}

conv_param_t<> pointwise(int pixels, int channels, int n) {
  return conv_param_t<>(1, channels, n, {1, pixels}, 1, {1, 1}, {1, 1}, {0, 0, 0, 0});
}

// Both calls must give `expected` everywhere when each row of A starts with `inputs`.
void check_constant(int m, int n, int k, const std::vector<uint8_t>& inputs, const std::vector<int8_t>& weights,
                    int32_t expected) {
  if (too_large(1.0 * m * n * weights.size())) return;
  const CompressedSparseColumn b = repeated_column(k, n, 0, weights);
  const Guarded<uint8_t> a(m * k);
  for (int i = 0; i < m; ++i) std::copy(inputs.begin(), inputs.end(), &a[i * k]);
  std::vector<int32_t> product(m * n, -1), convolution(m * n, -1);
  b.SpMDM({0, m, 0, n}, a.begin(), k, false, product.data(), n);
  b.SparseConv(pointwise(m, k, n), {0, m, 0, n}, a.begin(), 0, false, convolution.data(), n);
  CHECK_MSG(std::count(product.begin(), product.end(), expected) == m * n && convolution == product,
            "%d x %d x %d gives %d and %d, not %d", m, n, k, product[0], convolution[0], expected);
}

// The sizes range from one row to many, and from dense to nearly empty, to reach every path.
void pairs_do_not_saturate() {
  for (int m : {1, 3, 8, 60, 200}) {
    for (int n : {1, 5, 64}) {
      for (int k : {2, 7, 64, 4000}) {
        check_constant(m, n, k, {211, 171}, {71, 107}, 33278);
        check_constant(m, n, k, {255, 255}, {113, 113}, 57630);
        check_constant(m, n, k, {255, 255}, {-128, -128}, -65280);
      }
      check_constant(m, n, 256, std::vector<uint8_t>(256, 255), std::vector<int8_t>(256, 127), 256 * 255 * 127);
    }
  }
}

void depth_zero_clears_the_output() { check_constant(5, 6, 0, {}, {}, 0); }

void* large_products(void*) {
  check_constant(33, 1024, 1024, std::vector<uint8_t>(99, 2), std::vector<int8_t>(99, 3), 594);
  check_constant(33, 4, 8192, {2}, {3}, 6);
  check_constant(2, 66000, 8, {2}, {3}, 6);
  check_constant(2200000, 1, 4, {2}, {3}, 6);
  return nullptr;
}

void a_128_kib_stack_is_enough() {
  pthread_attr_t attributes;
  pthread_t thread;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128 << 10) == 0);
  CHECK(pthread_create(&thread, &attributes, large_products, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
}

void indices_are_unsigned_and_offsets_64_bit() {
  const int k = 65536, lda = 1 << 30;
  const Guarded<uint8_t> a(int64_t{lda} * 4 + k);
  for (int i = 0; i < 5; ++i) a[int64_t{lda} * i + k - 1] = 10 + i;
  int32_t c[3];
  repeated_column(k, 1, k - 1, {-3}).SpMDM({2, 3, 0, 1}, a.begin(), lda, false, c, 1);
  CHECK(c[0] == -36 && c[1] == -39 && c[2] == -42);
}

void odd_arguments_are_accepted() {
  CompressedSparseColumn b = repeated_column(4, 2, 0, {1, 10});
  const uint8_t a[5] = {1, 2, 3, 4, 5};
  int32_t c[2];
  b.SpMDM({0, 0, 0, 2}, nullptr, 4, false, nullptr, 2);
  b.SpMDM({0, 2, 0, 1}, a, 1, false, c, 1);  // Rows may overlap.
  CHECK(c[0] == 21 && c[1] == 32);
  b.ColPtr()[0] = 1;
  b.SpMDM({0, 2, 0, 1}, a, 0, true, c, 1);
  CHECK(c[0] == 41 && c[1] == 52);
  b.KWs()[1] = -1;  // A tap may lie outside the kernel.
  b.SparseConv(pointwise(2, 2, 2), {0, 2, 0, 1}, a, 1000, false, c, 1);
  CHECK(c[0] == 10000 && c[1] == 20);
}

// A valid 3 x 2 x 4 product for the statements below to spoil.
struct Call {
  CompressedSparseColumn b = repeated_column(4, 2, 1, {5, 6});
  conv_param_t<> conv = pointwise(3, 4, 2);
  fbgemm::block_type_t block = {0, 3, 0, 2};
  const uint8_t input[12] = {};
  const uint8_t* a = input;
  int lda = 4, ldc = 2;
  void spmdm(int32_t* c) const { b.SpMDM(block, a, lda, false, c, ldc); }
  void sparse_conv(int32_t* c) const { b.SparseConv(conv, block, a, 0, false, c, ldc); }
};

template <typename Action>
bool throws_the_last_error(Action action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return strcmp(error.what(), sparq_last_error()) == 0;
  }
  return false;
}

#define THROWS(words, ...) CHECK_REFUSED(words, c, CHECK(throws_the_last_error([&] { __VA_ARGS__; })))
#define REFUSED(words, method, ...) THROWS(words, Call call; __VA_ARGS__; call.method(c))
#define BOTH_REFUSE(words, ...)       \
  REFUSED(words, spmdm, __VA_ARGS__); \
  REFUSED(words, sparse_conv, __VA_ARGS__)

void bad_arguments_throw() {
  int32_t c[16];
  Call().spmdm(c);
  Call().sparse_conv(c);
  THROWS("num_of_rows = -1", CompressedSparseColumn(-1, 2));
  THROWS("num_of_cols = -1", CompressedSparseColumn(2, -1));
  THROWS("null", Call().spmdm(nullptr));
  BOTH_REFUSE("null", call.a = nullptr);
  BOTH_REFUSE("row_start = -1", call.block.row_start = -1);
  BOTH_REFUSE("row_size = -1", call.block.row_size = -1);
  BOTH_REFUSE("col_start = -1", call.block.col_start = -1);
  BOTH_REFUSE("col_size", call.block.col_start = 1);
  BOTH_REFUSE("ldc = 1", call.ldc = 1);
  BOTH_REFUSE("columns = -1", call.b.ColPtr().clear());
  BOTH_REFUSE("column_starts", call.b.ColPtr()[0] = -1);
  BOTH_REFUSE("column_starts", call.b.ColPtr()[1] = 5);
  BOTH_REFUSE("value_count", call.b.Values().pop_back());
  REFUSED("lda = -4", spmdm, call.lda = -4);
  REFUSED("row_indices", spmdm, call.b.RowIdx().back() = 4);
  REFUSED("row_index_count", spmdm, call.b.RowIdx().pop_back());
  REFUSED("tap_channels", sparse_conv, call.b.ICs().back() = 4);
  REFUSED("tap_channels", sparse_conv, call.b.ICs().back() = -1);
  REFUSED("tap_count", sparse_conv, call.b.KHs().pop_back());
  REFUSED("tap_count", sparse_conv, call.b.KWs().pop_back());
  REFUSED("tap_count", sparse_conv, call.b.ICs().pop_back());
  REFUSED("row_size", sparse_conv, call.block.row_start = 1);
  REFUSED("stride", sparse_conv, call.conv.stride[0] = 0);
  REFUSED("transposed", sparse_conv, call.conv.transposed = true);
}

}  // namespace

int main() {
  pairs_do_not_saturate();
  depth_zero_clears_the_output();
  a_128_kib_stack_is_enough();
  indices_are_unsigned_and_offsets_64_bit();
  odd_arguments_are_accepted();
  bad_arguments_throw();
}
