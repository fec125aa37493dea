#include "gain.h"

namespace sparq_ep {
namespace {

// The limits were measured on whole models; `docs/onnxruntime.md` has the figures.
// Below this, a call's fixed cost outweighs any gain.
constexpr int64_t kFewestWeights = 4096;
// Dense f32 gains a little too, but the runtime frees its own copy of the weights only after all are prepared.
constexpr double kZerosForFloatProduct = 0.45;
// The runtime keeps images in a layout of its own, and must convert them on both sides of a claimed convolution.
constexpr double kZerosForConvolution = 0.7;
constexpr int64_t kUsualRows = 64;

// Of f32 weights, from a sample that is spread over them.
double share_of_zeros(const Tensor& weights) {
  constexpr size_t kSamples = 2048, kPrime = 1000003;
  size_t zeros = 0;
  for (size_t sample = 0; sample < kSamples; sample++) zeros += weights.real(sample * kPrime % weights.count) == 0;
  return static_cast<double>(zeros) / kSamples;
}

}  // namespace

void require_gain(const Match& match) {
  require(match.outputs * match.depth >= kFewestWeights, "it is too small to gain");
  if (match.conv) {
    require(match.weights.type == kF32, "the runtime's int8 convolution is faster, in its own layout");
    require(share_of_zeros(match.weights) >= kZerosForConvolution, "an f32 convolution needs 70% zeros to gain");
  } else if (match.weights.type == kF32 && !match.rounds_rows) {
    require(share_of_zeros(match.weights) >= kZerosForFloatProduct,
            "f32 weights need 45% zeros to gain much; see quantize=int8 and claim=all");
  }
}

void require_gain(const Match& match, const Layer& layer) {
  // The runtime multiplies signed weights as bytes even where that saturates. sparq widens them there, to stay exact.
  const sparq_operator_info info = layer.info(kUsualRows);
  const bool is_widened = match.weights.type == kI8 && info.format == SPARQ_FORMAT_DENSE && info.multiply_bits == 16;
  require(!is_widened || match.rounds_rows, "on this CPU, dense int8 weights gain only with reduce_range");
}

}  // namespace sparq_ep
