#include "weights.h"

#include <cmath>
#include <cstring>

namespace sparq_ep {
namespace {

// One of DequantizeLinear's integer arrays, with `length` elements for each output, as MatMulNBits has it: unsigned,
// and in rows of `bytes`.
std::vector<uint8_t> packed(const Match& match, const Tensor& tensor, int64_t length, int64_t bytes) {
  const int64_t bits = match.blocks->bits;
  const int64_t offset = tensor.type == kI4 || tensor.type == kI8 ? 1 << (bits - 1) : 0;
  std::vector<uint8_t> rows(match.outputs * bytes);
  for (int64_t output = 0; output < match.outputs; output++) {
    for (int64_t k = 0; k < length; k++) {
      const int64_t value = tensor.integer(match.is_transposed ? k * match.outputs + output : output * length + k);
      rows[output * bytes + k * bits / 8] |= (value + offset) << k * bits % 8;
    }
  }
  return rows;
}

sparq_nbits nbits_of(int64_t bits, int64_t block_size, const float* scales, size_t scale_count) {
  auto nbits = sparq::sized<sparq_nbits>();
  nbits.bits = static_cast<int32_t>(bits);
  nbits.block_size = static_cast<int32_t>(block_size);
  nbits.scales = scales;
  nbits.scale_count = scale_count;
  return nbits;
}

// The binary exponent of a normal number plus 127, or else 0. Sums of these give a geometric mean, which a few outliers
// barely move.
int32_t biased_exponent(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits >> 23 & 0xff;
}

float mean_biased_exponent(const float* values, int64_t count) {
  int64_t sum = 0, normals = 0;
  for (int64_t index = 0; index < count; index++) {
    sum += biased_exponent(values[index]);
    normals += biased_exponent(values[index]) != 0;
  }
  return normals == 0 ? 127 : static_cast<float>(sum) / normals;
}

}  // namespace

sparq::Linear prepare_blocks(const Match& match, sparq_layer layer) {
  const Blocks& blocks = *match.blocks;
  require(blocks.size >= 16 && blocks.size <= 256, "the blocks are not of 16 to 256");
  const Tensor stored_scales = blocks.scales.loaded();
  sparq_nbits nbits = nbits_of(blocks.bits, blocks.size, stored_scales.floats(), stored_scales.count);
  layer.weight_type = SPARQ_U8;
  if (blocks.is_packed) {
    nbits.zero_points = blocks.zero_points ? static_cast<const uint8_t*>(blocks.zero_points->data) : nullptr;
    nbits.zero_point_bytes = blocks.zero_points ? blocks.zero_points->count : 0;
    return {layer, nbits, match.outputs, match.depth};
  }

  const int64_t count = (match.depth + blocks.size - 1) / blocks.size;
  const int64_t zero_point_bytes = (count * blocks.bits + 7) / 8;
  const auto weights = packed(match, match.weights, match.depth, count * blocks.size * blocks.bits / 8);
  const auto scales = rows_of<float>(stored_scales.data, match.outputs, count, match.is_transposed);
  // Without zero points, sparq takes the middle of the range, which is the zero of signed weights.
  std::vector<uint8_t> zero_points;
  if (blocks.zero_points) zero_points = packed(match, *blocks.zero_points, count, zero_point_bytes);
  else if (match.weights.type == kU4 || match.weights.type == kU8) zero_points.resize(match.outputs * zero_point_bytes);
  layer.weights = weights.data();
  nbits.scales = scales.data();
  nbits.zero_points = zero_points.empty() ? nullptr : zero_points.data();
  nbits.zero_point_bytes = zero_points.size();
  return {layer, nbits, match.outputs, match.depth};
}

sparq::Linear prepare_rounded_blocks(const std::vector<float>& rows, int64_t depth, sparq_layer layer) {
  std::vector<int8_t> bytes(rows.size());
  std::vector<float> scales(rows.size() / kRoundedBlock);
  sparq::quantize_weights(scales.size(), kRoundedBlock, rows.data(), bytes.data(), scales.data());
  // MatMulNBits stores each weight plus 128.
  for (int8_t& byte : bytes) byte ^= INT8_MIN;
  layer.weight_type = SPARQ_U8;
  layer.weights = bytes.data();
  const auto outputs = static_cast<int64_t>(rows.size()) / depth;
  return {layer, nbits_of(8, kRoundedBlock, scales.data(), scales.size()), outputs, depth};
}

std::vector<float> channel_factors(const std::vector<float>& rows, int64_t depth) {
  // A channel within this ratio of the median costs the others at most four of their eight bits.
  constexpr float kRatio = 16;
  const auto outputs = static_cast<int64_t>(rows.size()) / depth;
  // Each output gets a scale of its own, so both of these measure a weight against the typical one of its row.
  std::vector<float> largest(depth), exponent_sums(depth);
  for (int64_t output = 0; output < outputs; output++) {
    const float* row = &rows[output * depth];
    const float typical = mean_biased_exponent(row, depth), scale = std::exp2(127 - typical);
    for (int64_t k = 0; k < depth; k++) {
      const auto exponent = static_cast<float>(biased_exponent(row[k]));
      largest[k] = std::max(largest[k], scale * std::abs(row[k]));
      exponent_sums[k] += std::max(exponent - typical, 0.f);
    }
  }
  std::vector<float> used;
  std::copy_if(largest.begin(), largest.end(), std::back_inserter(used), [](float size) { return size > 0; });
  if (used.empty()) return {};
  const auto median = used.begin() + used.size() / 2;
  std::nth_element(used.begin(), median, used.end());

  std::vector<float> factors(depth, 1);
  for (int64_t k = 0; k < depth; k++) {
    // A large channel counts only if most outputs have it. In BERT a few huge weights meet inputs that are large too,
    // and enlarging those would cost every other output its precision.
    const float smallness = largest[k] / *median, largeness = std::exp2(exponent_sums[k] / outputs);
    if (smallness < 1 / kRatio) factors[k] = smallness;
    else if (largeness > kRatio && std::isfinite(largeness)) factors[k] = largeness;
  }
  if (std::count(factors.begin(), factors.end(), 1.f) == depth) factors.clear();
  return factors;
}

std::vector<uint16_t> to_halves(const std::vector<float>& weights) {
  // Below the first bound, subnormals would lose more than the largest weight's last bit.
  constexpr float kLeast = 0x1p-10f, kMost = 65504;
  float largest = 0;
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  if (largest < kLeast || largest > kMost) return {};
  std::vector<uint16_t> halves(weights.size());
  std::transform(weights.begin(), weights.end(), halves.begin(), [](float value) { return Ort::Float16_t(value).val; });
  return halves;
}

}  // namespace sparq_ep
