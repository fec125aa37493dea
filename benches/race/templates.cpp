// gemmlowp's template API: its product against the legacy call, and its transforms against the compiler's loops.

#include "ours.h"

namespace {

constexpr int32_t lhs_offset = -125, rhs_offset = -131;

Work enter_product(const Workload& workload, Race& race) {
    const int m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    const std::string streams = workload.choice("streams", {"RR", "RC", "CR", "CC"});
    Random random;
    const Buffer<uint8_t> lhs = random.values<uint8_t>(m * k), rhs = random.values<uint8_t>(n * k);
    const auto plus = [](int32_t offset) { return [offset](uint8_t value) { return value + offset; }; };
    const Output c(plain_product<int32_t, int32_t>(m, n, k, lhs.map(plus(lhs_offset)).begin(),
                                                   rhs.transposed(n, k).map(plus(rhs_offset)).begin()));
    const auto stream = [&](char order, Buffer<uint8_t> data, int lines, int32_t multiplier, int32_t addend) {
        if (order == 'R') return sparq_meta_stream{data, false, k, multiplier, addend};
        return sparq_meta_stream{data.transposed(lines, k), true, lines, multiplier, addend};
    };
    const sparq_meta_stream left = stream(streams[0], lhs, m, rhs_offset, k * lhs_offset * rhs_offset);
    const sparq_meta_stream right = stream(streams[1], rhs, n, lhs_offset, 0);
    race.ours("call", c, [&](const Variant& variant) {
        return [=, gemm = SPARQ(sparq_meta_stream_gemm_i32), context = context_for(variant)] {
            succeed(gemm(context.get(), m, n, k, &left, &right, c.actual, 4 * n));
        };
    });
    race.failed |= !race.peer("legacy-call", {"call"}, c, [&] {
        return [=, gemm = SPARQ(sparq_meta_multi_thread_gemm_i32)] {
            succeed(gemm(nullptr, 1, nullptr, lhs, rhs, m, n, k, lhs_offset, rhs_offset, c.actual));
        };
    });
    return {2.0 * m * n * k, true, 0, "product"};
}

// The parameters. They are read from memory, so that the compiler cannot fold them into its loops.
struct Ranges {
    float min = -1.1f, offset = 0.5f, scale = 0.01f, other_min = -0.9f, other_scale = 0x1p-31f, inverse_scale = 120;
    uint8_t low = 9, high = 200;
};
const volatile Ranges ranges;

// NaN gives 0.
float byte_range(float value) {
    value = value > 0 ? value : 0;
    return value < 255 ? value : 255;
}

int32_t saturated(float value) {
    const int32_t within = int32_t(value > -0x1p31f && value < 0x1p31f ? value : 0);
    return value >= 0x1p31f ? INT32_MAX : value <= -0x1p31f ? INT32_MIN : within;
}

template <class In, class Out, class Element>
[[gnu::noinline]] void plain_loop(int rows, int count, const In* __restrict input, Out* __restrict output,
                                  Element element) {
    for (int row = 0; row < rows; row++, input += count, output += count)
        for (int column = 0; column < count; column++) output[column] = element(input[column], column);
}

// `call(context, input, output)` is our form of `element(value, column)`.
template <class In, class Out, class Call, class Element>
Work enter_both(Race& race, int rows, int count, Call call, Element element) {
    const Buffer<In> input = Random().values<In>(rows * count);
    const Buffer<Out> expected(rows * count);
    plain_loop<In, Out>(rows, count, input, expected, element);
    const Output output(expected);
    race.ours("call", output, [&](const Variant& variant) {
        return [=, call = call(), context = context_for(variant)] {
            succeed(call(context.get(), input.begin(), output.actual.begin()));
        };
    });
    race.peer("plain-loop", {"call"}, output,
              [&] { return [=] { plain_loop<In, Out>(rows, count, input, output.actual, element); }; });
    return {1.0 * rows * count, false, 0, "transform"};
}

// Looks our function up, and gives it the sizes and the other arguments.
#define OURS(name, ...)                                                                                  \
    [=] {                                                                                                \
        return [=, function = SPARQ(name)](const sparq_context* context, auto* input, auto* output) { \
            return function(context, __VA_ARGS__, output);                                               \
        };                                                                                               \
    }

Work enter_transform(const Workload& workload, Race& race) {
    const std::string name =
        workload.choice("transform", {"Quantize", "Dequantize", "Requantize", "MinMax", "BiasAdd"});
    const int count = workload.integer("count"), rows = name == "BiasAdd" ? workload.integer("rows") : 1;
    const float min = ranges.min, offset = ranges.offset, scale = ranges.scale, other_min = ranges.other_min,
                other_scale = ranges.other_scale, inverse = ranges.inverse_scale;
    const uint8_t low = ranges.low, high = ranges.high;
    if (name == "Quantize")
        return enter_both<float, uint8_t>(
            race, rows, count, OURS(sparq_meta_quantize, count, input, min, offset, inverse),
            [=](float x, int) { return int32_t(byte_range((x - min) * inverse + offset)); });
    if (name == "Dequantize")
        return enter_both<uint8_t, float>(race, rows, count,
                                          OURS(sparq_meta_dequantize, count, input, min, offset, scale),
                                          [=](uint8_t x, int) { return (x - offset) * scale + min; });
    if (name == "Requantize")
        return enter_both<int32_t, uint8_t>(
            race, rows, count,
            OURS(sparq_meta_requantize, count, input, other_min, scale, other_scale, min, offset, inverse),
            [=](int32_t x, int) {
                const float excess = (x - scale) * other_scale + (other_min - min);
                return int32_t(std::nearbyint(byte_range(excess * inverse + offset)));
            });
    if (name == "MinMax")
        return enter_both<uint8_t, uint8_t>(race, rows, count, OURS(sparq_meta_min_max, count, input, low, high),
                                            [=](uint8_t x, int) { return std::min(std::max(x, low), high); });
    const uint8_t* bias = Random().values<uint8_t>(count);
    return enter_both<uint8_t, int32_t>(
        race, rows, count,
        OURS(sparq_meta_bias_add, rows, count, input, bias, min, scale, other_min, offset, scale, offset, inverse),
        [=](uint8_t x, int column) {
            return saturated(((x * scale + min) + (bias[column] * offset + other_min) - scale) * inverse + offset);
        });
}

}  // namespace

Work templates(const Workload& workload, Race& race) {
    return (workload.text("transform", "").empty() ? enter_product : enter_transform)(workload, race);
}
