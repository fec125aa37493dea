#include "onednn.h"

#include <stdexcept>
#include <string>

namespace onednn {

const dnnl::engine& engine() {
    static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
    return cpu;
}

template <class T>
static dnnl::memory scalar(T value) {
    dnnl::memory memory({{1}, type_of<T>, Tag::a}, engine());
    *static_cast<T*>(memory.get_data_handle()) = value;
    return memory;
}

void Attributes::zero_point(int argument, int32_t value) {
    if (value == 0) return;
    settings.set_zero_points_mask(argument, 0);
    arguments[DNNL_ARG_ATTR_ZERO_POINTS | argument] = scalar(value);
}

void Attributes::scale(float value) {
    if (value == 1) return;
    settings.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = scalar(value);
}

void Attributes::accumulate() {
    dnnl::post_ops steps;
    steps.append_sum();
    settings.set_post_ops(steps);
}

Call::Call(const dnnl::primitive_desc_base& description, std::map<int, dnnl::memory> arguments)
    : primitive_(description.get()), stream_(engine()), arguments_(arguments) {
    if (std::string(description.impl_info_str()).starts_with("ref"))
        throw std::runtime_error("only a reference kernel");
    arguments_[DNNL_ARG_SCRATCHPAD] = dnnl::memory(description.scratchpad_desc(), engine());
    for (const auto& [index, memory] : arguments_) bound_.push_back({index, memory.get()});
}

Call reorder(const dnnl::memory& from, const dnnl::memory& to) {
    return {dnnl::reorder::primitive_desc(from, to, Attributes().settings), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
}

Call matmul(const dnnl::memory& a, dnnl::memory b, const dnnl::memory& c, bool pack, Attributes attributes) {
    const Layout raw = b.get_desc();
    const dnnl::matmul::primitive_desc description(engine(), a.get_desc(),
                                                   pack ? Layout(raw.get_dims(), raw.get_data_type(), Tag::any) : raw,
                                                   c.get_desc(), attributes.settings);
    if (pack) {
        const dnnl::memory packed(description.weights_desc(), engine());
        reorder(b, packed)();
        b = packed;
    }
    attributes.arguments.insert({{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
    return {description, attributes.arguments};
}

}  // namespace onednn
