// One feature of a prepared linear layer, against the same layer without it.
#include "ours.h"
#include "rounded.h"

namespace {

// Input (m x k) times weights (n x k) transposed.
struct Shape {
    int64_t m, n, k;
};

// `layer`'s strategy is replaced by each variant's.
template <class Checked>
void enter_with(Race& race, Shape shape, sparq_layer layer, const void* input, const Checked& output) {
    race.ours("packed", output, [&](const Variant& variant) {
        layer.strategy = variant.strategy;
        const auto [m, n, k] = shape;
        return linear_call(create_linear(layer, n, k), variant, m, n, k, input, output.actual);
    });
}

void enter_without(Race& race, const std::string& name, Shape shape, const sparq_layer& layer, const void* input,
                   const Output<float>& output) {
    race.failed |= !race.peer(name, {"packed"}, output, [&] {
        const auto [m, n, k] = shape;
        return linear_call(create_linear(layer, n, k), plain_variant, m, n, k, input, output.actual);
    });
}

// A u8 x i8 layer into f32. Its scale spreads the outputs over GELU's bend.
struct Int8Layer {
    explicit Int8Layer(Shape shape)
        : input(random.values<uint8_t>(shape.m * shape.k)),
          weights(random.values<int8_t>(shape.n * shape.k)),
          quantization{.input_zero_point = 128, .scale = 0x1p-12f / std::sqrt(float(shape.k))},
          layer(make_layer<uint8_t, float>(weights, plain_variant, quantization)),
          output(linear_product(shape.m, shape.n, shape.k, input.map([](uint8_t value) { return value - 128.f; }),
                                real_weights())) {}

    Buffer<float> real_weights() const {
        return weights.map([&](int8_t value) { return value * quantization.scale; });
    }

    Random random;
    Buffer<uint8_t> input;
    Buffer<int8_t> weights;
    Quantization quantization;
    sparq_layer layer;
    Output<float> output;
};

void enter_float_input(Race& race, Shape shape) {
    Int8Layer int8(shape);
    const Buffer<float> input = int8.random.values<float>(shape.m * shape.k);
    sparq_layer layer = int8.layer;
    layer.input_type = SPARQ_F32;
    layer.input_zero_point = 0;
    layer.input_quantization = SPARQ_INPUT_PER_ROW;
    const RoundedOutput output(shape.m, shape.n, shape.k, shape.k, input, int8.real_weights());
    enter_with(race, shape, layer, input, output);
    enter_without(race, "u8-input", shape, int8.layer, int8.input, int8.output);
}

void enter_gelu(Race& race, Shape shape) {
    const Int8Layer int8(shape);
    sparq_layer layer = int8.layer;
    layer.activation = SPARQ_ACTIVATION_GELU;
    const auto gelu = [](double x) { return float(x * (1 + std::erf(x / std::sqrt(2))) / 2); };
    enter_with(race, shape, layer, int8.input, Output(int8.output.expected.map(gelu)));
    enter_without(race, "no-activation", shape, int8.layer, int8.input, int8.output);
}

void enter_f16(Race& race, Shape shape) {
    const auto [m, n, k] = shape;
    Random random;
    const Buffer<float> input = random.values<float>(m * k);
    const Buffer<uint16_t> halves = random.values<uint16_t>(n * k);
    for (uint16_t& bits : halves) bits = (bits & 0x8fff) | 0x3000;  // magnitudes from 1/8 to 2
    const Buffer<float> weights = halves.map(widen_half);
    const Output output(linear_product(m, n, k, input, weights));
    sparq_layer layer = make_layer<float, float>(halves, plain_variant, {});
    layer.weight_type = SPARQ_F16;
    enter_with(race, shape, layer, input, output);
    enter_without(race, "f32-weights", shape, make_layer<float, float>(weights, plain_variant, {}), input, output);
}

}  // namespace

Work feature(const Workload& workload, Race& race) {
    const Shape shape{workload.integer("m"), workload.integer("n"), workload.integer("k")};
    const std::string name = workload.choice("feature", {"float-input", "gelu", "f16"});
    (name == "f16" ? enter_f16 : name == "gelu" ? enter_gelu : enter_float_input)(race, shape);
    return {2.0 * shape.m * shape.n * shape.k, name != "f16", 0, name};
}
