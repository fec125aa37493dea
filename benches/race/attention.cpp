// Attention in each of `layers` layers, which have caches of their own. Enough of them make a call read from memory.
#include <cstring>

#include "ggml/peer.h"
#include "ours.h"
#include "peers.h"
#include "rounded.h"

namespace {

// A layer's keys or values, and the numbers that they stand for.
struct Cache {
    Buffer<uint8_t> bytes;
    Buffer<float> numbers;
};

// An f16 with a random sign and fraction, from 2^exponent to 16 times that.
uint16_t as_half(uint16_t bits, int exponent) { return (bits & 0x8FFF) + ((exponent + 15) << 10); }

Cache make_cache(Random& random, sparq_dtype type, int64_t count) {
    const Cache cache{
        random.values<uint8_t>(type == SPARQ_Q8_0 ? count / 32 * 34 : count * (type == SPARQ_F32 ? 4 : 2)),
        random.values<float>(count)};
    uint16_t* halves = reinterpret_cast<uint16_t*>(cache.bytes.begin());
    for (int64_t i = 0; i < count; i++) {
        if (type == SPARQ_F16) cache.numbers[i] = widen_half(halves[i] = as_half(halves[i], -3));
        if (type != SPARQ_Q8_0) continue;
        uint16_t& scale = halves[i / 32 * 17];
        uint8_t& byte = cache.bytes[i / 32 * 34 + 2 + i % 32];
        if (i % 32 == 0) scale = as_half(scale, -10);
        if (byte == 0x80) byte = 0;  // no quantizer writes -128, and ggml relies on that
        cache.numbers[i] = widen_half(scale) * int8_t(byte);
    }
    if (type == SPARQ_F32) std::memcpy(cache.bytes, cache.numbers, cache.bytes.size());
    return cache;
}

Buffer<uint8_t> repeated(Buffer<uint8_t> bytes, int64_t times) {
    const Buffer<uint8_t> copies(bytes.size() * times);
    for (int64_t i = 0; i < times; i++) std::memcpy(copies + i * bytes.size(), bytes, bytes.size());
    return copies;
}

// The queries are the last tokens, so the first `seen(query)` keys are visible.
Buffer<float> plain_attention(const GgmlAttention& shape, const float* keys, const float* values, auto seen) {
    const int64_t size = shape.head_size, stride = shape.key_heads * size;
    const Buffer<float> output(shape.query_count * shape.heads * size);
    for (int64_t row = 0; row < shape.query_count * shape.heads; row++) {
        const int64_t first = row % shape.heads / (shape.heads / shape.key_heads) * size;
        std::vector<double> sums(size);
        double total = 0;
        for (int64_t key = 0; key < seen(row / shape.heads); key++) {
            double logit = 0;
#pragma omp simd reduction(+ : logit)
            for (int64_t i = 0; i < size; i++)
                logit += double(shape.queries[row * size + i]) * keys[key * stride + first + i];
            const double weight = std::exp(logit / std::sqrt(size));
            total += weight;
            for (int64_t i = 0; i < size; i++) sums[i] += weight * values[key * stride + first + i];
        }
        for (int64_t i = 0; i < size; i++) output[row * size + i] = sums[i] / total;
    }
    return output;
}

// All but the keys and the values.
sparq_attention_args sparq_args(const GgmlAttention& shape, sparq_dtype type) {
    const int64_t size = shape.head_size;
    sparq_attention_args args{};
    args.struct_size = sizeof args;
    args.batch = 1;
    args.heads = shape.heads;
    args.key_heads = shape.key_heads;
    args.query_count = shape.query_count;
    args.key_count = shape.key_count;
    args.head_size = args.value_head_size = size;
    args.queries = shape.queries;
    args.output = shape.output;
    args.key_type = args.value_type = type;
    args.mask = shape.mask;
    args.mask_type = SPARQ_F16;
    const auto set = [](int64_t* strides, int64_t head, int64_t token) {
        strides[1] = head, strides[2] = token, strides[3] = 1;
    };
    set(args.query_strides, size, shape.heads * size);
    set(args.output_strides, size, shape.heads * size);
    set(args.key_strides, size, shape.key_heads * size);
    set(args.value_strides, size, shape.key_heads * size);
    set(args.mask_strides, 0, shape.key_count);
    return args;
}

// Each layer's cache as [head][channel][token].
template <class Element>
void* transposed(Buffer<uint8_t> bytes, const GgmlAttention& shape) {
    const Buffer<Element> elements(bytes.size() / sizeof(Element));
    std::memcpy(elements, bytes, bytes.size());
    return elements.transposed(shape.key_count, shape.key_heads * shape.head_size);
}

std::function<void()> prepare_ggml(const GgmlAttention& problem) {
    std::function<void()> call;
    ggml().find<decltype(ggml_peer_prepare_attention)>("ggml_peer_prepare_attention")(problem, call);
    return call;
}

// It measures the bandwidth. Since it writes no output, it is reported as an inexact rival.
void read_all(Buffer<uint8_t> bytes) {
    constexpr int64_t line = 64, ahead = 2048;
    uint8_t sum = 0;
    for (int64_t i = 0; i < bytes.size(); i += line) {
        __builtin_prefetch(bytes + std::min(i + ahead, bytes.size()));
        sum += bytes[i];
    }
    asm volatile("" : : "r"(sum) : "memory");
}

}  // namespace

Work attention(const Workload& workload, Race& race) {
    static const std::map<std::string, sparq_dtype> types{{"f32", SPARQ_F32}, {"f16", SPARQ_F16}, {"q8_0", SPARQ_Q8_0}};
    GgmlAttention shape{};
    shape.type = workload.choice("type", {"f32", "f16", "q8_0"});
    shape.heads = workload.integer("heads");
    shape.key_heads = workload.integer("key_heads", shape.heads);
    shape.query_count = workload.integer("queries");
    shape.key_count = workload.integer("keys");
    shape.head_size = workload.integer("size");
    shape.layers = workload.integer("layers", 1);
    const sparq_dtype type = types.at(shape.type);
    const bool is_causal = workload.integer("causal", 0);
    const auto seen = [&](int64_t query) { return shape.key_count - (is_causal ? shape.query_count - 1 - query : 0); };
    if (shape.heads % shape.key_heads || seen(0) < 1 || (type == SPARQ_Q8_0 && shape.head_size % 32))
        throw std::runtime_error("attention " + workload.name + " has sizes that do not fit each other");

    Random random;
    const int64_t width = shape.key_heads * shape.head_size;
    const Cache keys = make_cache(random, type, shape.key_count * width),
                values = make_cache(random, type, shape.key_count * width);
    const Buffer<uint8_t> all_keys = repeated(keys.bytes, shape.layers),
                          all_values = repeated(values.bytes, shape.layers);
    const Buffer<uint16_t> mask(shape.query_count * shape.key_count);
    double pairs = 0;
    for (int64_t query = 0; query < shape.query_count; query++) {
        constexpr uint16_t minus_infinity = 0xFC00;
        std::fill(mask + query * shape.key_count + seen(query), mask + (query + 1) * shape.key_count, minus_infinity);
        pairs += seen(query);
    }
    shape.queries =
        random.values<float>(shape.query_count * shape.heads * shape.head_size).map([](float x) { return 3 * x; });
    shape.keys = all_keys;
    shape.values = all_values;
    shape.mask = is_causal ? mask.begin() : nullptr;
    Output<float> output(plain_attention(shape, keys.numbers, values.numbers, seen));
    shape.output = output.actual;
    output.peer_slack *= 5000;  // ggml rounds the queries to the cache's type, and may sum in f16

    race.ours("call", output, [&](const Variant& variant) {
        return [=, run = SPARQ(sparq_attention), context = context_for(variant), first = sparq_args(shape, type)] {
            sparq_attention_args args = first;
            for (int64_t layer = 0; layer < shape.layers; layer++) {
                args.keys = all_keys + layer * keys.bytes.size();
                args.values = all_values + layer * values.bytes.size();
                succeed(run(context.get(), &args));
            }
        };
    });
    race.peer("ggml-flash", {"call"}, output, [&] { return prepare_ggml(shape); });
    if (type != SPARQ_Q8_0) {
        race.peer("ggml-products", {"call"}, output, [&] {
            GgmlAttention products = shape;
            products.values =
                type == SPARQ_F32 ? transposed<float>(all_values, shape) : transposed<uint16_t>(all_values, shape);
            products.has_transposed_values = true;
            return prepare_ggml(products);
        });
    }
    if (shape.layers > 1)
        race.peer("plain-read", {"call"}, output, [&] { return [=] { read_all(all_keys), read_all(all_values); }; });

    const char* group = shape.key_count <= 64    ? "short texts"
                        : shape.query_count == 1 ? "one query"
                        : shape.query_count < 64 ? "a few queries"
                                                 : "many queries";
    return {4 * pairs * shape.heads * shape.head_size * shape.layers, false, 0, group};
}
