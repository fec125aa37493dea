// What the families of convolutions share.
#pragma once

#include "ours.h"

// Height or width.
struct Axis {
    int size, kernel, stride, pad, dilation;
    int outputs() const { return (size + 2 * pad - dilation * (kernel - 1) - 1) / stride + 1; }
    int source(int output, int tap) const { return output * stride + tap * dilation - pad; }
    // The outputs from `first` up to `end` read this tap from inside the image.
    int first(int tap) const { return std::clamp((stride - 1 - source(0, tap)) / stride, 0, outputs()); }
    int end(int tap) const { return std::clamp((size + stride - 1 - source(0, tap)) / stride, first(tap), outputs()); }
};

struct Shape {
    int batch, c, oc, groups;
    Axis y, x;
    int taps() const { return y.kernel * x.kernel; }
    int depth() const { return c / groups * taps(); }
    int input_pixels() const { return y.size * x.size; }
    int pixels() const { return y.outputs() * x.outputs(); }
    sparq_conv_shape in_layout(sparq_layout layout) const {
        return {sizeof(sparq_conv_shape),
                layout,
                c,
                oc,
                groups,
                {y.kernel, x.kernel},
                {y.stride, x.stride},
                {y.dilation, x.dilation},
                {y.pad, x.pad, y.pad, x.pad}};
    }
};

inline Shape read_shape(const Workload& workload) {
    const auto axis = [&](const char* size) {
        return Axis{workload.integer(size), workload.integer("kernel"), workload.integer("stride", 1),
                    workload.integer("pad", 0), workload.integer("dilation", 1)};
    };
    return {workload.integer("n", 1),
            workload.integer("c"),
            workload.integer("oc"),
            workload.integer("groups", 1),
            workload.integer("h", 0) ? axis("h") : Axis{1, 1, 1, 0, 1},
            axis("w")};
}

// Prepares a convolution, and returns the call that runs it.
inline auto conv_call(const Shape& s, const sparq_layer& layer, const sparq_conv_shape& shape, const Variant& variant,
                      const void* input, void* output) {
    sparq_conv* conv;
    succeed(SPARQ(sparq_conv_create)(&layer, &shape, &conv));
    return [=, owner = std::shared_ptr<sparq_conv>(conv, SPARQ(sparq_conv_destroy)), run = SPARQ(sparq_conv_run),
            context = context_for(variant)] {
        succeed(run(owner.get(), context.get(), s.batch, s.y.size, s.x.size, input, output));
    };
}
