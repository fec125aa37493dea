// The calls whose instructions count.py counts. With ORIGINAL defined, only those that gemmlowp has.
#include "guarded.hpp"

#include "meta/legacy_multi_thread_gemm.h"

#ifndef ORIGINAL
#include <sparq.hpp>
#endif

// Its name in the emulator's log opens and closes each counted call.
extern "C" __attribute__((noinline)) void count_mark() { __asm__ volatile(""); }

namespace {

// No kernel branches on a value, and random operands would take most of the emulator's log.
template <typename T>
struct Filled : Guarded<T> {
  explicit Filled(int count) : Guarded<T>(count) { memset(this->begin(), 0x3F, this->bytes()); }
};

// The first call sets up the scratch, so the second is the one to count.
template <typename Call>
void count(const char* name, Call call) {
  call();
  count_mark();
  call();
  count_mark();
  puts(name);
}

void count_meta() {
  using namespace gemmlowp::meta;
  const int size = 256;
  const Filled<uint8_t> lhs(size * size), rhs(size * size), result(size * size);
  const Guarded<uint8_t> scratch(gemm_q8_scratch(size, size, size, 1));
  count("q8 gemm", [&] {
    multi_thread_gemm_q8(nullptr, 1, scratch.begin(), lhs.begin(), rhs.begin(), size, size, size, -127, -120, 500, 3,
                         12, result.begin());
  });
  count("q8 gemv", [&] {
    multi_thread_gemv_q8(nullptr, 1, scratch.begin(), lhs.begin(), rhs.begin(), size, size, -127, -120, 500, 3, 12,
                         result.begin());
  });
}

#ifndef ORIGINAL
template <typename T>
sparq_layer layer_of(const Guarded<T>& weights, sparq_strategy strategy) {
  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = layer.weight_type = sizeof(T) == 1 ? SPARQ_I8 : SPARQ_F32;
  layer.output_type = sizeof(T) == 1 ? SPARQ_I32 : SPARQ_F32;
  layer.weights = weights.begin();
  layer.strategy = strategy;
  return layer;
}

template <typename T>
void count_linear(const char* name, int rows, sparq_strategy strategy) {
  const int channels = 32, depth = 512;
  const Filled<T> weights(channels * depth), input(rows * depth);
  const Guarded<int32_t> output(rows * channels);
  const sparq::Linear linear(layer_of(weights, strategy), channels, depth);
  count(name, [&] { linear.run(rows, input.begin(), depth, output.begin(), channels); });
}

template <typename T>
void count_depthwise(const char* name, sparq_layout layout) {
  const int channels = 32, side = 34;
  const Filled<T> weights(channels * 9), input(channels * side * side);
  const Guarded<int32_t> output(channels * side * side);
  const sparq_conv_shape shape = {sizeof shape, layout, channels, channels, channels, {3, 3}, {1, 1}, {1, 1}, {}};
  const sparq::Conv conv(layer_of(weights, SPARQ_STRATEGY_DENSE), shape);
  count(name, [&] { conv.run(1, side, side, input.begin(), output.begin()); });
}
#endif

}  // namespace

int main() {
  count_meta();
#ifndef ORIGINAL
  count_linear<int8_t>("dense i8", 48, SPARQ_STRATEGY_DENSE);
  count_linear<int8_t>("sparse i8", 32, SPARQ_STRATEGY_SPARSE);
  count_linear<int8_t>("sparse i8, one row", 1, SPARQ_STRATEGY_SPARSE);
  count_depthwise<int8_t>("depthwise i8, NCHW", SPARQ_NCHW);
  count_depthwise<int8_t>("depthwise i8, NHWC", SPARQ_NHWC);
  count_linear<float>("dense f32", 48, SPARQ_STRATEGY_DENSE);
  count_linear<float>("dense f32, one row", 1, SPARQ_STRATEGY_DENSE);
  count_linear<float>("sparse f32", 32, SPARQ_STRATEGY_SPARSE);
  count_linear<float>("sparse f32, one row", 1, SPARQ_STRATEGY_SPARSE);
  count_depthwise<float>("depthwise f32, NCHW", SPARQ_NCHW);
  count_depthwise<float>("depthwise f32, NHWC", SPARQ_NHWC);
#endif
}
