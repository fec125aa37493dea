// ggml's matrix product, in a library of its own so that the other families build without ggml.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

// Input (m x k) times weights (n x k) transposed.
struct GgmlProduct {
    std::string type;  // q4_0, q8_0 or q4_k
    int64_t m, n, k;
    const void* weights;
    float *input, *output;
    bool repacked;
};

extern "C" {
const char* ggml_peer_version();

// Sets `call` to the product on one thread, or leaves it empty if ggml cannot repack these weights on this CPU.
void ggml_peer_prepare(const GgmlProduct& product, std::function<void()>& call);
}
