// A prepared linear layer with weights in GGUF's blocks: f32 input (m x k) times weights (n x k) transposed.
#include "create.h"
#include "ggml/peer.h"
#include "peers.h"
#include "rounded.h"

namespace {

// Turns two random bytes into a positive f16 from 2^exponent to twice that.
float make_scale(uint8_t* bytes, int exponent) {
    bytes[1] = (bytes[1] & 3) | (exponent + 15) << 2;
    return widen_half(bytes[0] | bytes[1] << 8);
}

// These three turn random bytes into a valid block, and write its weights.
void make_q4_0(uint8_t* block, float* weights) {
    const float scale = make_scale(block, -4);
    for (int i = 0; i < 32; i++) weights[i] = scale * ((block[2 + i % 16] >> i / 16 * 4 & 15) - 8);
}

void make_q8_0(uint8_t* block, float* weights) {
    const float scale = make_scale(block, -8);
    std::replace(block + 2, block + 34, 0x80, 0);  // no quantizer writes -128, and ggml relies on that
    for (int i = 0; i < 32; i++) weights[i] = scale * int8_t(block[2 + i]);
}

void make_q4_k(uint8_t* block, float* weights) {
    const float scale = make_scale(block, -10), offset = make_scale(block + 2, -7);
    const uint8_t *sixes = block + 4, *nibbles = block + 16;
    for (int part = 0; part < 8; part++) {
        const int factor = part < 4 ? sixes[part] & 63 : (sixes[part + 4] & 15) | sixes[part - 4] >> 6 << 4;
        const int minimum = part < 4 ? sixes[part + 4] & 63 : sixes[part + 4] >> 4 | sixes[part] >> 6 << 4;
        for (int i = 0; i < 32; i++) {
            const int nibble = nibbles[part / 2 * 32 + i] >> part % 2 * 4 & 15;
            weights[part * 32 + i] = scale * factor * nibble - offset * minimum;
        }
    }
}

struct BlockType {
    sparq_dtype dtype;
    int weights, bytes;
    void (*make)(uint8_t*, float*);
};

const std::map<std::string, BlockType> block_types{
    {"q4_0", {SPARQ_Q4_0, 32, 18, make_q4_0}},
    {"q8_0", {SPARQ_Q8_0, 32, 34, make_q8_0}},
    {"q4_k", {SPARQ_Q4_K, 256, 144, make_q4_k}},
};

void enter_ggml(Race& race, const GgmlProduct& product, const RoundedOutput& output) {
    race.peer(product.repacked ? "ggml-repacked" : "ggml", {"packed"}, output, [&] {
        std::function<void()> call;
        ggml().find<decltype(ggml_peer_prepare)>("ggml_peer_prepare")(product, call);
        if (!call) throw std::runtime_error("it does not repack these " + product.type + " weights on this CPU");
        return call;
    });
}

}  // namespace

Work blocks(const Workload& workload, Race& race) {
    const int64_t m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    const std::string name = workload.choice("type", {"q4_0", "q8_0", "q4_k"});
    const BlockType& type = block_types.at(name);
    if (k % type.weights) throw std::runtime_error("blocks " + workload.name + " has a depth that is not whole blocks");

    Random random;
    const int64_t count = n * k / type.weights;
    const Buffer<float> input = random.values<float>(m * k), weights(n * k);
    const Buffer<uint8_t> bytes = random.values<uint8_t>(count * type.bytes);
    for (int64_t i = 0; i < count; i++) type.make(&bytes[i * type.bytes], &weights[i * type.weights]);
    const RoundedOutput output(m, n, k, 32, input, weights);

    const auto layer_for = [&](const Variant& variant) {
        sparq_layer layer = make_layer<float, float>(bytes, variant, {});
        layer.weight_type = type.dtype;
        return layer;
    };
    race.ours("packed", output, [&](const Variant& variant) {
        return linear_call(create_linear(layer_for(variant), n, k), variant, m, n, k, input, output.actual);
    });
    for (bool repacked : {false, true})
        enter_ggml(race, {name, m, n, k, bytes, input, output.actual, repacked}, output);
    enter_create(race, n, k, bytes.size(), layer_for);
    return {2.0 * m * n * k, true, double(bytes.size()), m == 1 ? "one row" : m < 8 ? "2 to 7 rows" : "8 rows or more"};
}
