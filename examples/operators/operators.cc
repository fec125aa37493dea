// A transformer's feed-forward block on prepared operators: output = input + down(gelu(up(input))).
// The weights are half zeros and int8. The activations are floats, which each run quantizes.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <sparq.hpp>
#include <vector>

using Floats = std::vector<float>;
const int kTokens = 16, kWidth = 384, kHidden = 1536;

Floats random_floats(int count, float deviation, double share_of_zeros) {
  static std::mt19937 random;
  Floats values(count);
  for (float& value : values) {
    value =
        std::bernoulli_distribution(share_of_zeros)(random) ? 0 : std::normal_distribution<float>(0, deviation)(random);
  }
  return values;
}

// The operator copies what it needs, so nothing here has to outlive the call.
sparq::Linear prepare(const Floats& weights, int outputs, int inputs, sparq_activation activation) {
  std::vector<int8_t> bytes(weights.size());
  Floats scales(outputs);
  sparq::quantize_weights(outputs, inputs, weights.data(), bytes.data(), scales.data());

  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = layer.output_type = SPARQ_F32;
  layer.input_quantization = SPARQ_INPUT_PER_ROW;
  layer.weight_type = SPARQ_I8;
  layer.weights = bytes.data();
  layer.scales = scales.data();
  layer.scale_count = outputs;
  layer.activation = activation;
  return sparq::Linear(layer, outputs, inputs);
}

Floats multiply_plainly(const Floats& input, const Floats& weights, int outputs, int inputs) {
  Floats sums(kTokens * outputs);
  for (int at = 0; at < kTokens * outputs; at++) {
    for (int i = 0; i < inputs; i++) sums[at] += input[at / outputs * inputs + i] * weights[at % outputs * inputs + i];
  }
  return sums;
}

int main() {
  const Floats up_weights = random_floats(kHidden * kWidth, 0.05f, 0.5);
  const Floats down_weights = random_floats(kWidth * kHidden, 0.05f, 0.5);
  const sparq::Linear up = prepare(up_weights, kHidden, kWidth, SPARQ_ACTIVATION_GELU);
  const sparq::Linear down = prepare(down_weights, kWidth, kHidden, SPARQ_ACTIVATION_NONE);

  const sparq::Context threads(0);  // One for each usable CPU.
  const Floats input = random_floats(kTokens * kWidth, 1, 0);
  Floats hidden(kTokens * kHidden), output(input.size());
  up.run(kTokens, input.data(), kWidth, hidden.data(), kHidden, threads);
  auto options = sparq::sized<sparq_run_options>();
  options.residual = input.data();
  options.residual_stride = kWidth;
  down.run_with(kTokens, hidden.data(), kHidden, output.data(), kWidth, options, threads);

  Floats exact = multiply_plainly(input, up_weights, kHidden, kWidth);
  for (float& x : exact) x *= (1 + std::erf(x / std::sqrt(2.f))) / 2;
  exact = multiply_plainly(exact, down_weights, kWidth, kHidden);
  float error = 0;
  for (size_t i = 0; i < exact.size(); i++) error = std::max(error, std::abs(input[i] + exact[i] - output[i]));

  const bool is_sparse = up.info(kTokens).strategy == SPARQ_STRATEGY_SPARSE;
  std::printf("At %s, the %s engine is within %.3f of f32.\n", sparq_isa(), is_sparse ? "sparse" : "dense", error);
  return error < 0.1f ? 0 : 1;
}
