#include "gain.h"

#include <algorithm>
#include <string_view>

#if defined(_M_X64)
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace sparq_ep {
namespace {

// `docs/onnxruntime.md` has the measurements behind these limits.
// Below this, a call's fixed cost outweighs any gain.
constexpr int64_t kFewestWeights = 4096;
// Dense f32 gains a little too, but the runtime frees its own copy of the weights only after all are prepared.
constexpr double kZerosForFloatProduct = 0.45;
// The runtime keeps images in a layout of its own, and must convert them on both sides of a claimed convolution.
constexpr double kZerosForConvolution = 0.7;
// Each group is a product of its own, with a fixed cost.
constexpr int64_t kLeastDepthOfGroup = 256;
// The runtime's AMX kernel is at its best from about this many rows.
constexpr int64_t kManyRows = 64;

double share_of_zeros(const Tensor& weights) {
  const std::vector<float> sample = weights.sample(/*runs=*/512, /*run_length=*/8);
  return static_cast<double>(std::count(sample.begin(), sample.end(), 0.f)) / sample.size();
}

// On x86-64 without VNNI, the runtime adds pairs of byte products in 16 bits, which i8 weights beyond 64 can overflow.
bool stock_may_saturate(const Match& match) {
  const std::string_view isa = sparq_isa();
  if ((isa != "avx2" && isa != "avx512") || !is_byte(match.input->type) || match.weights.type != kI8) return false;
  // It runs a convolution whose output is not quantized in f32. A depthwise one is exact, but counts too: between two
  // of sparq's layers, the runtime would often run it in f32.
  if (match.conv && (match.residual || !is_requantized(*match.output))) return false;
  const Tensor weights = match.weights.loaded();
  const auto* first = static_cast<const int8_t*>(weights.data);
  return std::any_of(first, first + weights.count, [](int8_t weight) { return weight < -64 || weight > 64; });
}

// Whether the CPU has AMX-INT8, on which the runtime multiplies bytes.
bool cpu_has_amx() {
  unsigned registers[4] = {};
#if defined(_M_X64)
  __cpuidex(reinterpret_cast<int*>(registers), 7, 0);
#elif defined(__x86_64__)
  __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2], &registers[3]);
#endif
  return registers[3] >> 25 & 1;
}

}  // namespace

void require_gain(const Match& match) {
  if (stock_may_saturate(match)) return;
  require(match.outputs * match.depth >= kFewestWeights, "it is too small to gain");
  if (match.conv) {
    require(match.weights.type == kF32, "the runtime computes this int8 convolution exactly; see claim=all");
    require(match.conv->groups == 1 || match.depth >= kLeastDepthOfGroup, "its groups are too small to gain");
    require(share_of_zeros(match.weights) >= kZerosForConvolution, "an f32 convolution needs 70% zeros to gain");
  } else if (match.weights.type == kF32 && match.rounding == Rounding::kNone && !has_packed_product(*match.core)) {
    require(share_of_zeros(match.weights) >= kZerosForFloatProduct,
            "f32 weights need 45% zeros to gain much; see quantize=int8 and claim=all");
  }
}

void require_gain(const Match& match, const Layer& layer) {
  static const bool has_amx = cpu_has_amx();
  if (!has_amx || !is_byte(match.input->type)) return;
  require(sparq_isa() == std::string_view("amx") && layer.info(kManyRows).format == SPARQ_FORMAT_DENSE,
          "the runtime multiplies it on AMX, and sparq would not");
}

}  // namespace sparq_ep
