// Prepared f32 convolution with a bias. `packed` is NCHW.
#include <utility>

#include "conv.h"
#include "onednn.h"

namespace {

using onednn::Tag;

Buffer<float> plain_convolution(const Shape& s, Buffer<float> input, Buffer<float> weights, Buffer<float> bias) {
    const int inputs = s.c / s.groups, width = s.x.outputs();
    const Buffer<double> sums(s.batch * s.oc * s.pixels());
    for (int plane = 0; plane < s.batch * s.oc; plane++) {
        const int o = plane % s.oc, first_channel = plane / s.oc * s.c + o / (s.oc / s.groups) * inputs;
        double* const sum = sums + plane * s.pixels();
        std::fill_n(sum, s.pixels(), bias[o]);
        for (int step = 0; step < s.depth(); step++) {
            const float* const image = input + (first_channel + step / s.taps()) * s.input_pixels();
            const int u = step % s.taps() / s.x.kernel, v = step % s.x.kernel;
            const double weight = weights[o * s.depth() + step];
            for (int i = s.y.first(u), bottom = s.y.end(u); i < bottom; i++)
                for (int j = s.x.first(v), right = s.x.end(v); j < right; j++)
                    sum[i * width + j] += weight * image[s.y.source(i, u) * s.x.size + s.x.source(j, v)];
        }
    }
    return sums.map([](double sum) { return float(sum); });
}

// With `Tag::any` the images are in oneDNN's blocked layout, as they stay throughout a model. Only the first call,
// whose output is verified, converts them.
auto onednn_convolution(const Shape& s, Buffer<float> weights, Buffer<float> bias, Tag given, Tag used,
                        Buffer<float> input, Buffer<float> output) {
    using namespace onednn;
    dnnl::memory::dims sizes{s.oc / s.groups, s.c / s.groups, s.y.kernel, s.x.kernel};
    if (s.groups > 1) sizes.insert(sizes.begin(), s.groups);
    const dnnl::memory::dims from{s.batch, s.c, s.y.size, s.x.size}, to{s.batch, s.oc, s.y.outputs(), s.x.outputs()};
    const dnnl::memory addend = view({{s.oc}, Type::f32, Tag::a}, bias);
    const dnnl::convolution_forward::primitive_desc description(
        engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, {from, Type::f32, used},
        {sizes, Type::f32, Tag::any}, addend.get_desc(), {to, Type::f32, used}, {s.y.stride, s.x.stride},
        {s.y.dilation - 1, s.x.dilation - 1}, {s.y.pad, s.x.pad}, {s.y.pad, s.x.pad}, Attributes().settings);
    const dnnl::memory packed(description.weights_desc(), engine()), source(description.src_desc(), engine()),
        target(description.dst_desc(), engine());
    reorder(view({sizes, Type::f32, s.groups > 1 ? Tag::goihw : Tag::oihw}, weights), packed)();
    reorder(view({from, Type::f32, given}, input), source)();
    const Call convolve(
        description,
        {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_BIAS, addend}, {DNNL_ARG_DST, target}});
    return [=, hand_over = reorder(target, view({to, Type::f32, given}, output)),
            is_first = std::make_shared<bool>(true)] {
        convolve();
        if (std::exchange(*is_first, false)) hand_over();
    };
}

}  // namespace

Work sconv(const Workload& workload, Race& race) {
    const Shape s = read_shape(workload);
    Random random;
    const Buffer<float> input = random.values<float>(s.batch * s.c * s.input_pixels()),
                        weights = random.values<float>(s.oc * s.depth()), bias = random.values<float>(s.oc),
                        expected = plain_convolution(s, input, weights, bias);
    for (const bool is_last : {false, true}) {
        const std::string mode = is_last ? "nhwc" : "packed";
        const Buffer<float> images = is_last ? input.transposed(s.c, s.input_pixels()) : input;
        const Output output(is_last ? expected.transposed(s.oc, s.pixels()) : expected);
        race.ours(mode, output, [&](const Variant& variant) {
            sparq_layer layer =
                make_layer<float, float>(is_last ? weights.transposed(s.c / s.groups, s.taps()) : weights, variant, {});
            layer.bias = bias;
            return conv_call(s, layer, s.in_layout(is_last ? SPARQ_NHWC : SPARQ_NCHW), variant, images, output.actual);
        });
        const Tag given = is_last ? Tag::nhwc : Tag::nchw;
        for (const Tag used : {given, Tag::any})
            race.peer(used == given ? "onednn" : "onednn-blocked", {mode}, output,
                      [&] { return onednn_convolution(s, weights, bias, given, used, images, output.actual); });
    }
    return {2.0 * s.batch * s.oc * s.pixels() * s.depth(), false};
}
