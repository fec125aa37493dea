// ggml's matrix product and attention, in a library of its own so that the other families build without ggml.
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

// Each tensor is [token][head][channel], as in llama.cpp. The keys and the values have that for each layer.
struct GgmlAttention {
    std::string type;  // of the keys and the values: f32, f16 or q8_0
    int64_t heads, key_heads, query_count, key_count, head_size, layers;
    float *queries, *output;
    void *keys, *values;
    uint16_t* mask;              // null, or f16 for each query and key
    bool has_transposed_values;  // they are [head][channel][token], for two products in place of flash attention
};

extern "C" {
const char* ggml_peer_version();

// Sets `call` to the product on one thread, or leaves it empty if ggml cannot repack these weights on this CPU.
void ggml_peer_prepare(const GgmlProduct& product, std::function<void()>& call);

// Sets `call` to the attention of all layers, on one thread.
void ggml_peer_prepare_attention(const GgmlAttention& problem, std::function<void()>& call);
}
