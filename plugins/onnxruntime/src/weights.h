// Brings weights from ONNX's layouts into those that sparq prepares.
#pragma once

#include <algorithm>
#include <vector>

#include "match.h"

namespace sparq_ep {

// A matrix of `outputs` by `depth` with a row for each output, whether or not it is stored transposed.
template <typename T>
std::vector<T> rows_of(const void* data, int64_t outputs, int64_t depth, bool is_transposed) {
  // This many lines of the source stay in L1, whatever their stride.
  constexpr int64_t kLines = 8, kBand = 64;
  const T* from = static_cast<const T*>(data);
  if (!is_transposed) return {from, from + outputs * depth};
  std::vector<T> rows(outputs * depth);
  T* to = rows.data();
  for (int64_t band = 0; band < outputs; band += kBand) {
    for (int64_t first = 0; first < depth; first += kLines) {
      for (int64_t output = band; output < std::min(band + kBand, outputs); output++) {
        for (int64_t k = first; k < std::min(first + kLines, depth); k++) {
          to[output * depth + k] = from[k * outputs + output];
        }
      }
    }
  }
  return rows;
}

// The weights with a row for each output, in the order that the layer takes. ONNX's filters have their channels first.
template <typename T>
std::vector<T> rows_of(const Match& match) {
  const bool is_channels_last = match.conv && match.conv->layout == SPARQ_NHWC;
  if (!is_channels_last) return rows_of<T>(match.weights.data, match.outputs, match.depth, match.is_transposed);
  const int64_t channels = match.weights.shape[1];
  std::vector<T> rows;
  rows.reserve(match.weights.count);
  for (int64_t output = 0; output < match.outputs; output++) {
    const T* filter = static_cast<const T*>(match.weights.data) + output * match.depth;
    const auto taps = rows_of<T>(filter, match.depth / channels, channels, /*is_transposed=*/true);
    rows.insert(rows.end(), taps.begin(), taps.end());
  }
  return rows;
}

// Prepares the blocks of a MatMulNBits or a DequantizeLinear.
sparq::Linear prepare_blocks(const Match& match, sparq_layer layer);
// Rounds rows of f32 to 8-bit blocks, and prepares those.
sparq::Linear prepare_rounded_blocks(const std::vector<float>& rows, int64_t depth, sparq_layer layer);

// A factor for each input channel that would bring its weights into line with the others', or none if all are
// in line. Training pairs unusually small weights with unusually large inputs, and one scale for a row suits neither.
std::vector<float> channel_factors(const std::vector<float>& rows, int64_t depth);
// The weights as f16, or none if they are too large or too small for it.
std::vector<uint16_t> to_halves(const std::vector<float>& weights);

}  // namespace sparq_ep
