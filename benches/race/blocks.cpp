// A prepared linear layer with weights in GGUF's blocks: f32 input (m x k) times weights (n x k) transposed.
#include "create.h"
#include "ggml/peer.h"
#include "gguf_blocks.h"
#include "peers.h"
#include "rounded.h"

namespace {

// Turns two random bytes into a positive f16 from 2^exponent to twice that.
void make_scale(uint8_t* bytes, int exponent) { bytes[1] = (bytes[1] & 3) | (exponent + 15) << 2; }

// Turns random bytes into a valid block, and writes its weights.
void make_block(const gguf_type& type, uint8_t* block, float* weights) {
    // No quantizer writes -128, and ggml relies on that.
    if (type.type == SPARQ_Q8_0) std::replace(block, block + type.bytes, 0x80, 0);
    if (type.scale_at < 0) block[0] = 124;
    if (type.scale_at >= 0) make_scale(block + type.scale_at, -type.range_bits);
    if (type.offset_at >= 0) make_scale(block + type.offset_at, type.block == 32 ? -4 : -7);
    for (int i = 0; i < type.block; i++) {
        const weight_parts weight = gguf_weight(&type, block, i);
        weights[i] = weight.scale * weight.quant + weight.offset;
    }
}

const gguf_type& find_type(const std::string& name) {
    for (const gguf_type& type : gguf_types)
        if (!strcasecmp(type.name, name.c_str())) return type;
    throw std::runtime_error("type=" + name + " is none of sparq's GGUF types");
}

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
    const std::string name = workload.text("type");
    const gguf_type& type = find_type(name);
    if (k % type.block) throw std::runtime_error("blocks " + workload.name + " has a depth that is not whole blocks");

    Random random;
    const int64_t count = n * k / type.block;
    const Buffer<float> input = random.values<float>(m * k), weights(n * k);
    const Buffer<uint8_t> bytes = random.values<uint8_t>(count * type.bytes);
    for (int64_t i = 0; i < count; i++) make_block(type, &bytes[i * type.bytes], &weights[i * type.block]);
    const RoundedOutput output(m, n, k, type.block, input, weights);

    const auto layer_for = [&](const Variant& variant) {
        sparq_layer layer = make_layer<float, float>(bytes, variant, {});
        layer.weight_type = type.type;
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
