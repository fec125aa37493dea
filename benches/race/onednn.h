// oneDNN primitives, made once and then run through the C API, which costs least per call.
#pragma once

#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

namespace onednn {

using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;
using Layout = dnnl::memory::desc;

template <class T>
constexpr Type type_of = std::is_same_v<T, float>     ? Type::f32
                         : std::is_same_v<T, int32_t> ? Type::s32
                         : std::is_same_v<T, int8_t>  ? Type::s8
                                                      : Type::u8;

const dnnl::engine& engine();

inline dnnl::memory view(const Layout& layout, const void* data) { return {layout, engine(), const_cast<void*>(data)}; }

// A primitive's attributes, with the memory that they read at run time.
struct Attributes {
    Attributes() { settings.set_scratchpad_mode(dnnl::scratchpad_mode::user); }
    void zero_point(int argument, int32_t value);
    void scale(float value);
    void accumulate();

    dnnl::primitive_attr settings;
    std::map<int, dnnl::memory> arguments;
};

// A primitive bound to its arguments. It does not own the caller's buffers.
class Call {
public:
    // Throws if oneDNN has only its reference kernel for the job.
    Call(const dnnl::primitive_desc_base& description, std::map<int, dnnl::memory> arguments);
    void operator()() const {
        dnnl_primitive_execute(primitive_.get(), stream_.get(), int(bound_.size()), bound_.data());
    }

private:
    dnnl::primitive primitive_;
    dnnl::stream stream_;
    std::map<int, dnnl::memory> arguments_;
    std::vector<dnnl_exec_arg_t> bound_;
};

Call reorder(const dnnl::memory& from, const dnnl::memory& to);

// c = a b. With `pack`, b is copied now into the layout that oneDNN prefers.
Call matmul(const dnnl::memory& a, dnnl::memory b, const dnnl::memory& c, bool pack, Attributes attributes = {});

// A batch of unpadded matrices. oneDNN has more kernels for a single one if it has two dimensions.
template <class T>
dnnl::memory matrices(const T* data, int64_t rows, int64_t columns, bool col_major = false, int64_t batch = 0) {
    if (batch) return view({{batch, rows, columns}, type_of<T>, col_major ? Tag::acb : Tag::abc}, data);
    return view({{rows, columns}, type_of<T>, col_major ? Tag::ba : Tag::ab}, data);
}

}  // namespace onednn
