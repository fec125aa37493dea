// Half-precision values, and the check of a product whose float input gets rounded to 8 bits.
#pragma once

#include "data.h"

// For finite values.
inline float widen_half(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude = (exponent ? (1024 + fraction) * float(1 << (exponent - 1)) : fraction) * 0x1p-24f;
    return bits >> 15 ? -magnitude : magnitude;
}

// Input (m x k) times weights (n x k) transposed, summed as doubles.
inline Buffer<float> linear_product(int64_t m, int64_t n, int64_t k, Buffer<float> input, Buffer<float> weights) {
    return plain_product<float, double>(n, m, k, weights.begin(), input.transposed(m, k).begin()).transposed(n, m);
}

// The same product, where each `span` inputs share a step of their largest magnitude / 127.
struct RoundedOutput : Output<float> {
    RoundedOutput(int64_t m, int64_t n, int64_t k, int64_t span, Buffer<float> input, Buffer<float> weights)
        : Output(linear_product(m, n, k, input, weights)), bounds(worst_errors(m, n, k / span, span, input, weights)) {}

    // The bounds are for the worst rounding of every input, and would let a skipped block pass. The mean does not.
    int64_t errors(bool) const {
        constexpr double tolerated_rms = 0.02;
        int64_t count = 0;
        double noise = 0, signal = 0;
        for (int64_t i = 0; i < actual.size(); i++) {
            const double error = std::abs(double(actual[i]) - expected[i]);
            count += !(error <= bounds[i] + slack);
            noise += error * error;
            signal += double(expected[i]) * expected[i];
        }
        return count || std::sqrt(noise / signal) <= tolerated_rms ? count : actual.size();
    }

    Buffer<float> bounds;

private:
    static Buffer<float> worst_errors(int64_t m, int64_t n, int64_t spans, int64_t span, Buffer<float> input,
                                      Buffer<float> weights) {
        const Buffer<float> half_steps(m * spans), magnitudes(n * spans);
        for (int64_t i = 0; i < input.size(); i++)
            half_steps[i / span] = std::max(half_steps[i / span], std::abs(input[i]) / 254);
        for (int64_t i = 0; i < weights.size(); i++) magnitudes[i / span] += std::abs(weights[i]);
        return linear_product(m, n, spans, half_steps, magnitudes);
    }
};
