// Sparse weights, random or a trained model's.
#pragma once

#include <bit>
#include <fstream>

#include "race.h"

// To and from bf16.
inline uint16_t narrow(float value) { return std::bit_cast<uint32_t>(value) >> 16; }
inline float widen(uint16_t value) { return std::bit_cast<float>(uint32_t(value) << 16); }

inline bool has_real_weights(const Workload& workload) { return !workload.text("weights", "").empty(); }

// Reads raw f32 weights from $RACE_DIR and zeroes the smallest.
inline Buffer<float> read_pruned(const std::string& file, int64_t size, double zeros) {
    const char* directory = std::getenv("RACE_DIR");
    const std::string path = std::string(directory ? directory : ".") + "/" + file;
    Buffer<float> weights(size);
    if (!std::ifstream(path).read(reinterpret_cast<char*>(weights.begin()), size * sizeof(float)))
        throw std::runtime_error("cannot read " + path + "; see benches/README.md");
    const Buffer<float> magnitudes = weights.map([](float weight) { return std::abs(weight); });
    float* const smallest_kept = magnitudes.begin() + int64_t(size * zeros / 100);
    std::nth_element(magnitudes.begin(), smallest_kept, magnitudes.end());
    return weights.map([&](float weight) { return std::abs(weight) < *smallest_kept ? 0 : weight; });
}

// Each row has its own scale: with one for all, a few outliers would round many kept weights to zero.
inline Buffer<int8_t> quantize_rows(Buffer<float> weights, int64_t depth) {
    Buffer<int8_t> quantized(weights.size());
    for (int64_t start = 0; start < weights.size(); start += depth) {
        float largest = std::numeric_limits<float>::min();
        for (int64_t i = start; i < start + depth; i++) largest = std::max(largest, std::abs(weights[i]));
        for (int64_t i = start; i < start + depth; i++) quantized[i] = std::lrint(weights[i] / largest * 127);
    }
    return quantized;
}

// Zeroes the two smallest of each four neighbours in a row.
template <class T>
void prune_two_of_four(Buffer<T> weights, int64_t depth) {
    for (int64_t start = 0; start < weights.size(); start += depth)
        for (T* four = weights + start; four + 4 <= weights + start + depth; four += 4) {
            int smaller_neighbours[4]{};
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < i; j++) smaller_neighbours[std::abs(four[i]) < std::abs(four[j]) ? j : i]++;
            for (int i = 0; i < 4; i++) four[i] = smaller_neighbours[i] < 2 ? 0 : four[i];
        }
}

// Row-major, as the workload's `zeros` and `weights` say. T is float or int8_t.
template <class T>
Buffer<T> sparse_weights(const Workload& workload, Random& random, int64_t rows, int64_t depth) {
    const bool two_of_four = workload.text("zeros", "") == "2:4";
    const double zeros = two_of_four ? 0 : workload.zeros();
    const Buffer<T> weights = [&] {
        if (!has_real_weights(workload)) return random.values<T>(rows * depth, zeros);
        const Buffer<float> real = read_pruned(workload.text("weights"), rows * depth, zeros);
        if constexpr (std::is_same_v<T, float>) return real;
        else return quantize_rows(real, depth);
    }();
    if (two_of_four) prune_two_of_four(weights, depth);
    return weights;
}
