#include "gain.h"

#include <algorithm>

namespace sparq_ep {
namespace {

// The limits were measured on whole models; `docs/onnxruntime.md` has the figures.
// Below this, a call's fixed cost outweighs any gain.
constexpr int64_t kFewestWeights = 4096;
constexpr double kZerosForFloatProduct = 0.45;
// The runtime keeps images in a layout of its own, and must convert them on both sides of a claimed convolution.
constexpr double kZerosForFloatConvolution = 0.7, kZerosForIntegerConvolution = 0.85;
constexpr int64_t kUsualRows = 64;

// Of weights that are not in blocks, from a sample that is spread over them.
double share_of_zeros(const Match& match) {
  constexpr size_t kSamples = 2048, kPrime = 1000003;
  const size_t outputs = match.outputs, depth = match.depth;
  size_t zeros = 0;
  for (size_t sample = 0; sample < kSamples; sample++) {
    const size_t index = sample * kPrime % match.weights.count,
                 output = match.is_transposed ? index % outputs : index / depth;
    zeros += match.weights.type == kF32
                 ? match.weights.real(index) == 0
                 : match.weights.integer(index) == match.zero_points[output % match.zero_points.size()];
  }
  return static_cast<double>(zeros) / kSamples;
}

}  // namespace

void require_gain(const Match& match) {
  require(match.outputs * match.depth >= kFewestWeights, "it is too small to gain");
  if (match.blocks) return;
  if (match.conv && match.weights.type == kF32) {
    require(share_of_zeros(match) >= kZerosForFloatConvolution, "an f32 convolution needs 70% zeros to gain");
  } else if (match.conv) {
    require(share_of_zeros(match) >= kZerosForIntegerConvolution, "an int8 convolution needs 85% zeros to gain");
  } else if (match.weights.type == kF32 && !match.rounds_rows) {
    require(share_of_zeros(match) >= kZerosForFloatProduct, "f32 weights need 45% zeros to gain; see quantize=int8");
  }
}

void require_gain(const Match& match, const Layer& layer) {
  // The runtime multiplies signed weights as bytes even where that saturates. sparq widens them there, to stay exact.
  const sparq_operator_info info = layer.info(kUsualRows);
  const bool is_widened = match.weights.type == kI8 && info.format == SPARQ_FORMAT_DENSE && info.multiply_bits == 16;
  require(!is_widened || match.rounds_rows, "on this CPU, dense int8 weights gain only with reduce_range");
}

}  // namespace sparq_ep
