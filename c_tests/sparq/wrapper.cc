// sparq.hpp: results, ownership and errors.
#include "refusal.h"

#include <sparq.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace {

static_assert(std::is_nothrow_move_constructible<sparq::Linear>::value &&
                  !std::is_copy_constructible<sparq::Linear>::value && !std::is_copy_assignable<sparq::Context>::value,
              "a handle has one owner");

sparq_layer float_layer(const float* weights, sparq_strategy strategy) {
  auto layer = sparq::sized<sparq_layer>();
  layer.weights = weights;
  layer.strategy = strategy;
  return layer;
}

template <typename Action>
sparq_status thrown_status(Action action) {
  try {
    action();
  } catch (const sparq::Error& error) {
    CHECK(strcmp(error.what(), sparq_last_error()) == 0);
    return error.status();
  }
  return SPARQ_OK;
}

#define THROWS(words, ...) \
  CHECK_REFUSED(words, output, CHECK(thrown_status([&] { __VA_ARGS__; }) == SPARQ_INVALID_ARGUMENT))

void linear_runs_and_moves() {
  const float weights[] = {1, 0, 2, 0, 0, -3}, input[] = {1, 2, 3, 99, 4, 5, 6};
  float output[4];
  sparq::Linear first(float_layer(weights, SPARQ_STRATEGY_SPARSE), 2, 3), second;
  second = std::move(first);
  CHECK(!first.get() && second.info(2).strategy == SPARQ_STRATEGY_SPARSE && second.info(2).density == 0.5);
  second.run(2, input, 4, output, 2);
  CHECK(output[0] == 7 && output[1] == -9 && output[2] == 16 && output[3] == -18);
  THROWS("null", first.run(2, input, 4, output, 2));
  THROWS("rows = -1", second.run(-1, input, 4, output, 2));
  THROWS("out_features = -2", sparq::Linear(float_layer(weights, SPARQ_STRATEGY_AUTO), -2, 3));
  THROWS("threads = -1", sparq::Context(-1));
}

void linear_takes_16_bits() {
  const int16_t weights[] = {30000, -20000}, input[] = {30000, 10000};
  const float scale = 1.0f / 65536;
  int16_t output;
  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = layer.weight_type = layer.output_type = SPARQ_I16;
  layer.weights = weights;
  layer.scales = &scale;
  layer.output_scale = layer.scale_count = 1;
  sparq::Linear(layer, 1, 2).run(1, input, 2, &output, 1);
  CHECK(output == 10681);
}

void linear_takes_csr() {
  const float values[] = {2, -3}, input[] = {1, 2, 3};
  const std::int32_t starts[] = {0, 1, 2}, columns[] = {1, 2};
  const sparq_csr csr = {sizeof csr, sizeof *starts, starts, columns, 2};
  float output[2];
  sparq::Linear(float_layer(values, SPARQ_STRATEGY_AUTO), csr, 2, 3).run(1, input, 3, output, 2);
  CHECK(output[0] == 4 && output[1] == -9);
}

void linear_takes_a_quantized_input() {
  const std::int8_t weights[] = {1, 2};
  const float input[] = {-110, 400};
  float scale, output[1];
  std::uint8_t bytes[2];
  std::int32_t zero_point;
  sparq::quantize(SPARQ_INPUT_PER_ROW, 1, 2, input, 2, bytes, 2, &scale, &zero_point);
  CHECK(bytes[0] == 0 && bytes[1] == 255 && scale == 2 && zero_point == 55);

  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = SPARQ_U8, layer.weight_type = SPARQ_I8, layer.weights = weights;
  layer.scales = &scale, layer.scale_count = 1, layer.input_quantization = SPARQ_INPUT_PER_ROW;
  const sparq::Linear linear(layer, 1, 2);
  const sparq_run_options options = {sizeof options, &scale, 1, &zero_point, 1, nullptr, 0, {}, {}};
  linear.run_with(1, bytes, 2, output, 1, options);
  CHECK(output[0] == 2 * 690);
  THROWS("input_scales", linear.run(1, bytes, 2, output, 1));
  THROWS("rows = -1", sparq::quantize(SPARQ_INPUT_PER_ROW, -1, 2, input, 2, bytes, 2, output, &zero_point));
}

void linear_takes_blocks() {
  const std::vector<std::uint8_t> weights(8, 0xA9);
  const float scale = 0.5f, input[] = {127, 10};
  float output[1];
  auto layer = sparq::sized<sparq_layer>();
  layer.weight_type = SPARQ_U8, layer.weights = weights.data();
  sparq_nbits nbits = {sizeof nbits, 4, 16, SPARQ_F32, &scale, 1, nullptr, 0};
  sparq::Linear(layer, nbits, 1, 2).run(1, input, 2, output, 1);
  CHECK(output[0] == 73.5f);
  nbits.bits = 3;
  THROWS("bits = 3", sparq::Linear(layer, nbits, 1, 2));
}

void run_in_turn(void* calls, int64_t count, sparq_task task, void* task_data) {
  ++*static_cast<int*>(calls);
  for (int64_t i = 0; i < count; ++i) task(task_data, i);
}

// Large enough to be worth two threads.
void conv_runs_on_each_kind_of_context() {
  const int64_t channels = 32, side = 34;
  const sparq_conv_shape shape = {sizeof shape, SPARQ_NCHW, channels, channels,    1,
                                  {3, 3},       {1, 1},     {1, 1},   {0, 0, 0, 2}};
  const std::vector<float> weights(channels * channels * 9, 2), input(channels * side * side, 3);
  const sparq::Conv conv(float_layer(weights.data(), SPARQ_STRATEGY_DENSE), shape);
  const sparq::Size size = sparq::conv_output_size(shape, side, side);
  CHECK(size.height == side - 2 && size.width == side && conv.info().strategy == SPARQ_STRATEGY_DENSE);

  int calls = 0;
  const sparq::Context contexts[] = {sparq::Context(), sparq::Context(2), sparq::Context(2, run_in_turn, &calls)};
  for (const sparq::Context& context : contexts) {
    std::vector<float> output(channels * size.height * size.width);
    conv.run(1, side, side, input.data(), output.data(), context);
    CHECK(output.front() == channels * 9 * 6 && output.back() == channels * 3 * 6);
    auto options = sparq::sized<sparq_run_options>();
    options.residual = output.data();
    conv.run_with(1, side, side, input.data(), output.data(), options, context);
    CHECK(output.front() == channels * 9 * 12 && output.back() == channels * 3 * 12);
  }
  CHECK(calls > 0);
}

}  // namespace

int main() {
  linear_runs_and_moves();
  linear_takes_16_bits();
  linear_takes_csr();
  linear_takes_a_quantized_input();
  linear_takes_blocks();
  conv_runs_on_each_kind_of_context();
}
