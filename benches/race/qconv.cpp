// Quantized convolution, as in ExecuTorch's Cadence operators. `call` and `packed` are NCHW.
#include <cstring>

#include "conv.h"
#include "int8.h"
#include "xnn.h"

namespace {

// The weights that go with activations of type T.
template <class T>
using Weight = std::conditional_t<std::is_same_v<T, int16_t>, int8_t, T>;

template <class T>
struct Tensors {
    Buffer<T> input;
    Buffer<Weight<T>> weights;
    Output<T> output;
};

template <class T>
struct Problem : Shape {
    Quantization q;
    Buffer<int32_t> bias;
    Tensors<T> nchw, nhwc;
    Stage<T> stage(int32_t bias = 0) const { return {q.scale, q.output_zero_point, bias}; }
};

template <class T>
Buffer<T> plain_convolution(const Shape& s, Quantization q, Buffer<T> input, Buffer<Weight<T>> weights,
                            Buffer<int32_t> bias) {
    const int group_channels = s.c / s.groups, oh = s.y.outputs(), ow = s.x.outputs();
    const Buffer<int32_t> sums(s.batch * s.oc * s.pixels());
    for (int plane = 0; plane < s.batch * s.oc; plane++) {
        const int o = plane % s.oc, first_channel = plane / s.oc * s.c + o / (s.oc / s.groups) * group_channels;
        int32_t* const sum = sums + plane * s.pixels();
        std::fill_n(sum, s.pixels(), bias[o]);
        for (int p = 0; p < s.depth(); p++) {
            const T* const image = input + (first_channel + p / s.taps()) * s.input_pixels();
            const int32_t weight = weights[o * s.depth() + p] - q.weight_zero_point;
            for (int i = 0; i < oh; i++)
                for (int j = 0; j < ow; j++) {
                    const int y = s.y.source(i, p % s.taps() / s.x.kernel), x = s.x.source(j, p % s.x.kernel);
                    if (y >= 0 && y < s.y.size && x >= 0 && x < s.x.size)
                        sum[i * ow + j] += (image[y * s.x.size + x] - q.input_zero_point) * weight;
                }
        }
    }
    return sums.map(Stage<T>{q.scale, q.output_zero_point});
}

template <class T>
Problem<T> make_problem(const Shape& s, Quantization q) {
    q.scale = spreading_scale(s.depth());
    Random random;
    const Buffer<T> input = random.values<T>(s.batch * s.c * s.input_pixels());
    // oneDNN's convolution has no weight zero point, so a weight less its zero point has to fit s8.
    const auto weights = random.values<Weight<T>>(s.oc * s.depth()).map([&](int weight) {
        return Weight<T>(std::max<int>(weight, q.weight_zero_point - 128));
    });
    const Buffer<int32_t> bias = random.values<int16_t>(s.oc).map([](int32_t value) { return value / 4; });
    const Buffer<T> output = plain_convolution(s, q, input, weights, bias);
    return {s,
            q,
            bias,
            {input, weights, requantized_output(output)},
            {input.transposed(s.c, s.input_pixels()), weights.transposed(s.c / s.groups, s.taps()),
             requantized_output(output.transposed(s.oc, s.pixels()))}};
}

// Gives `enter` the arguments of `Race::ours`, for each mode.
template <class T, class Enter>
void for_each_mode(const Problem<T>& p, Enter enter) {
    const auto describe = [&](sparq_layout layout, const Tensors<T>& tensors, const Variant& variant) {
        sparq_layer layer = make_layer<T, T>(tensors.weights, variant, p.q);
        layer.bias = p.bias;
        return std::pair(layer, p.in_layout(layout));
    };
    enter("call", p.nchw.output, [&](const Variant& variant) {
        return [p, job = describe(SPARQ_NCHW, p.nchw, variant), once = SPARQ(sparq_conv_once),
                context = context_for(variant)] {
            succeed(once(&job.first, &job.second, context.get(), p.batch, p.y.size, p.x.size, p.nchw.input,
                         p.nchw.output.actual));
        };
    });
    const auto enter_prepared = [&](const std::string& mode, sparq_layout layout, const Tensors<T>& tensors) {
        enter(mode, tensors.output, [&](const Variant& variant) {
            const auto [layer, shape] = describe(layout, tensors, variant);
            return conv_call(p, layer, shape, variant, tensors.input, tensors.output.actual);
        });
    };
    enter_prepared("packed", SPARQ_NCHW, p.nchw);
    enter_prepared("nhwc", SPARQ_NHWC, p.nhwc);
}

template <class T>
void enter_ours(Race& race, const Problem<T>& p) {
    for_each_mode(p, [&](const auto&... arguments) { race.ours(arguments...); });
}

// No peer takes 16-bit activations, so the rival is our own convolution of bytes.
void enter_16_bit(Race& race, const Shape& s, Quantization q) {
    enter_ours(race, make_problem<int16_t>(s, q));
    for_each_mode(make_problem<int8_t>(s, q), [&](const std::string& mode, const auto& output, const auto& prepare) {
        race.failed |= !race.peer("sparq-8-bit", {mode}, output, [&] { return prepare(plain_variant); });
    });
}

template <class T>
dnnl::memory images(Buffer<T> data, int channels, int height, int width, onednn::Tag layout = onednn::Tag::nhwc) {
    return onednn::view(
        {{data.size() / (channels * height * width), channels, height, width}, onednn::type_of<T>, layout}, data);
}

// Enters a peer that works on NHWC alone, between two of oneDNN's reorders for the NCHW modes.
// `prepare(input, output, pack)` makes its call. Returns false if it was inexact.
template <class T, class Prepare>
bool enter_channel_last(Race& race, const std::string& name, const Problem<T>& p, bool reads_raw_weights,
                        Prepare prepare) {
    const auto reordered = [&](bool pack) {
        const Buffer<T> input(p.nchw.input.size()), output(p.nchw.output.actual.size());
        const int oh = p.y.outputs(), ow = p.x.outputs();
        return [before = onednn::reorder(images(p.nchw.input, p.c, p.y.size, p.x.size, onednn::Tag::nchw),
                                         images(input, p.c, p.y.size, p.x.size)),
                call = prepare(input, output, pack),
                after = onednn::reorder(images(output, p.oc, oh, ow),
                                        images(p.nchw.output.actual, p.oc, oh, ow, onednn::Tag::nchw))] {
            before(), call(), after();
        };
    };
    bool exact =
        race.peer(name, {"nhwc"}, p.nhwc.output, [&] { return prepare(p.nhwc.input, p.nhwc.output.actual, true); });
    exact &= race.peer(name, {"packed"}, p.nchw.output, [&] { return reordered(true); });
    if (reads_raw_weights) exact &= race.peer(name, {"call"}, p.nchw.output, [&] { return reordered(false); });
    return exact;
}

// oneDNN adds the bias after scaling, so `bias_scale` puts it in the output's units.
template <class T, class In, class Out>
auto onednn_convolution(const Problem<T>& p, Buffer<In> input, int32_t zero_point, Buffer<Out> output, Stage<Out> stage,
                        float bias_scale, bool pack) {
    using namespace onednn;
    dnnl::memory::dims sizes{p.oc / p.groups, p.c / p.groups, p.y.kernel, p.x.kernel};
    if (p.groups > 1) sizes.insert(sizes.begin(), p.groups);
    const dnnl::memory raw = view({sizes, Type::s8, p.groups > 1 ? Tag::goihw : Tag::oihw},
                                  p.nchw.weights.map([&](T weight) { return int8_t(weight - p.q.weight_zero_point); }));
    const dnnl::memory bias =
        view({{p.oc}, Type::f32, Tag::a}, p.bias.map([&](int32_t value) { return value * bias_scale; }));
    const dnnl::memory source = images(input, p.c, p.y.size, p.x.size),
                       target = images(output, p.oc, p.y.outputs(), p.x.outputs());
    Attributes attributes;
    attributes.zero_point(DNNL_ARG_SRC, zero_point);
    stage.fuse_into(attributes);
    const dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, source.get_desc(),
        {sizes, Type::s8, Tag::any}, bias.get_desc(), target.get_desc(), {p.y.stride, p.x.stride},
        {p.y.dilation - 1, p.x.dilation - 1}, {p.y.pad, p.x.pad}, {p.y.pad, p.x.pad}, attributes.settings);
    const dnnl::memory packed(description.weights_desc(), engine());
    const Call pack_weights = reorder(raw, packed);
    if (pack) pack_weights();
    attributes.arguments.insert(
        {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, target}});
    return [=, convolve = Call(description, attributes.arguments)] {
        if (!pack) pack_weights();
        convolve();
    };
}

template <class T>
void enter_onednn(Race& race, const Problem<T>& p) {
    const auto whole = [&](Buffer<T> input, Buffer<T> output, bool pack) {
        return onednn_convolution(p, input, p.q.input_zero_point, output, p.stage(), p.q.scale, pack);
    };
    if (enter_channel_last(race, "onednn", p, true, whole)) return;
    // Its depthwise kernel does not saturate, but is exact only on unsigned input.
    const auto on_unsigned = [&](Buffer<T> input, Buffer<T> output, bool pack) {
        const Buffer<uint8_t> shifted(input.size());
        return [=, convolve =
                       onednn_convolution(p, shifted, p.q.input_zero_point + 128, output, p.stage(), p.q.scale, pack)] {
            std::transform(input.begin(), input.end(), shifted.begin(), [](T value) { return value + 128; });
            convolve();
        };
    };
    if (std::is_signed_v<T> && p.groups == p.c && enter_channel_last(race, "onednn-u8", p, true, on_unsigned)) return;
    enter_channel_last(race, "onednn-halves", p, true, [&](Buffer<T> input, Buffer<T> output, bool pack) {
        const Halves halves(input, p.q.input_zero_point);
        const Buffer<int32_t> sums(2 * output.size());
        return [=, stage = p.stage(),
                convolve = onednn_convolution(p, halves.stacked(), halves.zero_point(), sums, {}, 0.5, pack)] {
            halves.split();
            convolve();
            stage.finish(sums, sums + output.size(), output.size(), output);
        };
    });
}

// Writes one image's patches as a depth x pixels matrix of s8.
template <class T>
void unfold(const Shape s, const T* image, T zero_point, int8_t* __restrict patches) {
    constexpr uint8_t sign = std::is_signed_v<T> ? 0 : 0x80;
    const int oh = s.y.outputs(), ow = s.x.outputs();
    if (s.x.pad) std::memset(patches, zero_point ^ sign, size_t(s.depth()) * oh * ow);
    for (int u = 0; u < s.y.kernel; u++)
        for (int v = 0; v < s.x.kernel; v++) {
            const int top = s.y.first(u), bottom = s.y.end(u), left = s.x.first(v), count = s.x.end(v) - left;
            for (int channel = 0; channel < s.c; channel++)
                for (int i = top; i < bottom; i++) {
                    const T* from = image + (channel * s.y.size + s.y.source(i, u)) * s.x.size + s.x.source(left, v);
                    int8_t* to = patches + (((channel * s.y.kernel + u) * s.x.kernel + v) * oh + i) * ow + left;
                    const auto copy = [&](int stride) {
                        for (int j = 0; j < count; j++) to[j] = from[j * stride] ^ sign;
                    };
                    // Constant strides let the compiler vectorise.
                    s.x.stride == 1 ? copy(1) : s.x.stride == 2 ? copy(2) : copy(s.x.stride);
                }
        }
}

// Unfolds, multiplies weights (oc x depth) by the patches, and requantizes. Returns false if it was inexact.
template <class T>
bool enter_im2col(Race& race, const Problem<T>& p, bool in_halves) {
    return race.peer(in_halves ? "onednn-im2col-halves" : "onednn-im2col", {"call", "packed"}, p.nchw.output, [&] {
        constexpr int to_unsigned = std::is_signed_v<T> ? 128 : 0;
        const int pixels = p.pixels();
        // A signed 1x1 image is its own matrix of patches.
        const bool in_place = to_unsigned && p.batch == 1 && p.taps() == 1 && p.x.stride == 1 && p.x.pad == 0;
        const Buffer<int8_t> patches =
            in_place ? p.nchw.input.map([](T value) { return int8_t(value); }) : Buffer<int8_t>(p.depth() * pixels);
        const Int8Product product{p.oc,
                                  pixels,
                                  p.depth(),
                                  p.nchw.weights.map([](T weight) { return uint8_t(weight + to_unsigned); }),
                                  p.q.weight_zero_point + to_unsigned,
                                  patches,
                                  p.q.input_zero_point + to_unsigned - 128,
                                  false};
        const Halves halves(product.a, product.a_zero);
        const Buffer<int32_t> sums((in_halves ? 2 : 1) * p.oc * pixels);
        return [=, multiply = (in_halves ? product.of(halves) : product).matmul(sums, false)] {
            if (in_halves) halves.split();
            for (int image = 0; image < p.batch; image++) {
                if (!in_place)
                    unfold<T>(p, p.nchw.input + image * p.c * p.input_pixels(), p.q.input_zero_point, patches);
                multiply();
                for (int o = 0; o < p.oc; o++)
                    p.stage(p.bias[o]).finish(sums + o * pixels, in_halves ? sums + (p.oc + o) * pixels : nullptr,
                                              pixels, p.nchw.output.actual + (image * p.oc + o) * pixels);
            }
        };
    });
}

// `weight_zero_point` is empty for s8, whose operator has none.
template <class T, class Create, class Setup, class... Zero>
void enter_xnnpack(Race& race, const Problem<T>& p, Create create, Setup setup, Zero... weight_zero_point) {
    enter_channel_last(race, "xnnpack", p, false, [&](Buffer<T> input, Buffer<T> output, bool) {
        return xnnpack_call(
            [&](xnn_operator_t* op) {
                return create(p.y.pad, p.x.pad, p.y.pad, p.x.pad, p.y.kernel, p.x.kernel, p.y.stride, p.x.stride,
                              p.y.dilation, p.x.dilation, p.groups, p.c / p.groups, p.oc / p.groups, p.c, p.oc,
                              p.q.input_zero_point, 1, weight_zero_point..., p.q.scale, p.nhwc.weights, p.bias,
                              p.q.output_zero_point, 1, std::numeric_limits<T>::min(), std::numeric_limits<T>::max(), 0,
                              op);
            },
            [&](xnn_operator_t op) { return setup(op, p.batch, p.y.size, p.x.size, input, output, nullptr); });
    });
}

template <class T, class... Xnnpack>
void enter_all(Race& race, const Problem<T>& p, Xnnpack... xnnpack) {
    enter_ours(race, p);
    enter_onednn(race, p);
    if (p.groups == 1 && !enter_im2col(race, p, false)) enter_im2col(race, p, true);
    enter_xnnpack(race, p, xnnpack...);
}

}  // namespace

Work qconv(const Workload& workload, Race& race) {
    const Shape s = read_shape(workload);
    const std::string type = workload.choice("type", {"s8", "u8", "s16"});
    if (type == "s16") enter_16_bit(race, s, {-5, 0, 3});
    else if (type == "s8")
        enter_all(race, make_problem<int8_t>(s, {-5, 0, 3}), xnn_create_convolution2d_nhwc_qs8,
                  xnn_setup_convolution2d_nhwc_qs8);
    else
        enter_all(race, make_problem<uint8_t>(s, {123, 131, 131}), xnn_create_convolution2d_nhwc_qu8,
                  xnn_setup_convolution2d_nhwc_qu8, 131);
    return {2.0 * s.batch * s.oc * s.pixels() * s.depth(), true};
}
