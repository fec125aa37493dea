#include "peak.h"

#include "race.h"

#ifdef __x86_64__
#include <immintrin.h>
#define VECTOR_REGISTER "+v"
#else
#include <arm_neon.h>
#define VECTOR_REGISTER "+w"
#endif

namespace {

#if defined(__AVX512BW__)
#define X86(name) _mm512_##name
using Floats = __m512;
using Integers = __m512i;
#elif defined(__x86_64__)
#define X86(name) _mm256_##name
using Floats = __m256;
using Integers = __m256i;
#else
using Floats = float32x4_t;
using Integers = int32x4_t;
#endif

Floats multiply_add(Floats sum, Floats x) { return sum + x * x; }  // contracted to one FMA

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr int products_per_lane = 4;
Integers multiply_add(Integers sum, Integers x) { return X86(dpbusd_epi32)(sum, x, x); }
#elif defined(__x86_64__)
constexpr int products_per_lane = 2;
Integers multiply_add(Integers sum, Integers x) { return X86(add_epi32)(sum, X86(madd_epi16)(x, x)); }
#elif defined(__ARM_FEATURE_MATMUL_INT8)
constexpr int products_per_lane = 8;
Integers multiply_add(Integers sum, Integers x) { return vmmlaq_s32(sum, int8x16_t(x), int8x16_t(x)); }
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr int products_per_lane = 4;
Integers multiply_add(Integers sum, Integers x) { return vdotq_s32(sum, int8x16_t(x), int8x16_t(x)); }
#else
constexpr int products_per_lane = 1;
Integers multiply_add(Integers sum, Integers x) { return vmlal_high_s16(sum, int16x8_t(x), int16x8_t(x)); }
#endif

// Enough independent sums to hide the latency, and few enough to stay in registers.
constexpr int chains = sizeof(Floats) == 32 ? 12 : 24;

template <class Vector, size_t... chain>
void spin(int64_t rounds, std::index_sequence<chain...>) {
    Vector sums[chains] = {}, x = {};
    // The empty statements keep the compiler from sharing a product between steps, or dropping a sum.
    const auto step = [&](Vector sum) {
        asm volatile("" : VECTOR_REGISTER(x));
        sum = multiply_add(sum, x);
        asm volatile("" : VECTOR_REGISTER(sum));
        return sum;
    };
    while (rounds--) ((sums[chain] = step(sums[chain])), ...);
}

template <class Vector>
Contestant probe() {
    return {"peak", {}, false, true, [](int64_t rounds) { spin<Vector>(rounds, std::make_index_sequence<chains>()); }};
}

}  // namespace

Peak measure_peak() {
    std::vector probes{probe<Floats>(), probe<Integers>()};
    take_turns(probes, 0.2);
    const double operations = 2.0 * chains * sizeof(Floats) / sizeof(float);
    return {operations / probes[0].seconds, operations * products_per_lane / probes[1].seconds};
}
