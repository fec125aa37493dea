// What the families share in calling sparq's own API.
#pragma once

#include "library.h"
#include "race.h"

inline void succeed(sparq_status status) {
    if (status != SPARQ_OK) throw std::runtime_error(SPARQ(sparq_last_error)());
}

// For sparq as its own rival.
inline const Variant plain_variant{"", 1, SPARQ_STRATEGY_AUTO, nullptr};

// Null for one thread.
inline std::shared_ptr<sparq_context> context_for(const Variant& variant) {
    if (variant.threads == 1) return nullptr;
    sparq_context* context;
    succeed(SPARQ(sparq_context_create)(variant.threads, &context));
    return {context, SPARQ(sparq_context_destroy)};
}

template <class T>
constexpr sparq_dtype dtype_of = std::is_same_v<T, float>      ? SPARQ_F32
                                 : std::is_same_v<T, uint16_t> ? SPARQ_BF16
                                 : std::is_same_v<T, int32_t>  ? SPARQ_I32
                                 : std::is_same_v<T, int16_t>  ? SPARQ_I16
                                 : std::is_same_v<T, int8_t>   ? SPARQ_I8
                                                               : SPARQ_U8;

struct Quantization {
    int32_t input_zero_point = 0, weight_zero_point = 0, output_zero_point = 0;
    float scale = 1;
};

template <class In, class Out, class Weight>
sparq_layer make_layer(Buffer<Weight> weights, const Variant& variant, Quantization quantization) {
    sparq_layer layer{};
    layer.struct_size = sizeof layer;
    layer.input_type = dtype_of<In>;
    layer.weight_type = dtype_of<Weight>;
    layer.output_type = dtype_of<Out>;
    layer.weights = weights;
    layer.strategy = variant.strategy;
    if constexpr (std::is_integral_v<In>) {
        const Buffer<Quantization> kept(1);  // the layer points into it
        *kept.begin() = quantization;
        layer.input_zero_point = quantization.input_zero_point;
        layer.output_zero_point = quantization.output_zero_point;
        layer.weight_zero_points = &kept.begin()->weight_zero_point;
        layer.scales = &kept.begin()->scale;
        layer.weight_zero_point_count = layer.scale_count = 1;
        layer.output_scale = 1;
    }
    return layer;
}

inline std::shared_ptr<sparq_linear> create_linear(const sparq_layer& layer, int64_t n, int64_t k) {
    sparq_linear* linear;
    succeed(SPARQ(sparq_linear_create)(&layer, n, k, &linear));
    return {linear, SPARQ(sparq_linear_destroy)};
}

inline sparq_operator_info linear_info(const sparq_linear* linear, int64_t rows) {
    sparq_operator_info info{};
    info.struct_size = sizeof info;
    succeed(SPARQ(sparq_linear_info)(linear, rows, &info));
    return info;
}

// The call that runs an operator on `rows` rows without padding.
inline auto linear_call(std::shared_ptr<sparq_linear> owner, const Variant& variant, int64_t rows, int64_t n, int64_t k,
                        const void* input, void* output) {
    return [=, run = SPARQ(sparq_linear_run), context = context_for(variant)] {
        succeed(run(owner.get(), context.get(), rows, input, k, output, n));
    };
}

// The packed mode of a product: input (rows x k) times weights (n x k) transposed.
template <class In, class Weight, class Out>
void enter_linear(Race& race, int64_t k, Buffer<In> input, Buffer<Weight> weights, const Output<Out>& output,
                  Quantization quantization = {}) {
    const int64_t rows = input.size() / k, n = weights.size() / k;
    race.ours("packed", output, [&](const Variant& variant) {
        const sparq_layer layer = make_layer<In, Out>(weights, variant, quantization);
        const std::shared_ptr<sparq_linear> owner = create_linear(layer, n, k);
        const sparq_operator_info info = linear_info(owner.get(), rows);
        race.notes.try_emplace("packed", info.strategy == SPARQ_STRATEGY_SPARSE ? "sparse engine" : "dense engine");
        return linear_call(owner, variant, rows, n, k, input, output.actual);
    });
}
