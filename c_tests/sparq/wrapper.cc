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
  }
  CHECK(calls > 0);
}

}  // namespace

int main() {
  linear_runs_and_moves();
  conv_runs_on_each_kind_of_context();
}
