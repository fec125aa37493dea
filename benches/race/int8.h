// What the integer families share: the output stage, and oneDNN's and MKL's products.
#pragma once

#include "onednn.h"
#include "ours.h"

#ifdef __x86_64__
#include <mkl_cblas.h>
#endif

// From an exact sum to an output of type T.
template <class T>
struct Stage {
    float scale = 1;
    int32_t zero_point = 0, bias = 0;
    bool accumulate = false;

    T operator()(int32_t sum) const {
        using Limits = std::numeric_limits<T>;
        if constexpr (std::is_same_v<T, int32_t>) return sum;
        else if constexpr (std::is_same_v<T, float>) return scale * float(sum);
        else
            return T(int32_t(std::clamp<float>(std::nearbyint(scale * float(sum + bias)) + zero_point, Limits::min(),
                                               Limits::max())));
    }

    // `other_half`, unless null, is added to `sums`.
    void finish(const int32_t* sums, const int32_t* other_half, int64_t size, T* output) const {
        const Stage stage = *this;  // which stores of bytes cannot alias
        for (int64_t i = 0; i < size; i++) {
            const uint32_t earlier = stage.accumulate ? uint32_t(output[i]) : 0;
            output[i] = stage(int32_t(earlier + sums[i] + (other_half ? other_half[i] : 0)));
        }
    }

    void fuse_into(onednn::Attributes& attributes) const {
        attributes.scale(scale);
        attributes.zero_point(DNNL_ARG_DST, zero_point);
        if (accumulate) attributes.accumulate();
    }
};

// A scale that spreads sums of `depth` full-range products over an 8-bit output.
inline float spreading_scale(int depth) { return 1 / (150 * std::sqrt(float(depth))); }

// Peers requantize by their own rules, so they may be one step off.
template <class T>
Output<T> requantized_output(Buffer<T> expected) {
    Output<T> output(expected);
    output.slack = 0;
    if (sizeof(T) == 1) output.peer_slack = 1;
    return output;
}

// oneDNN's exact route without VNNI. There its kernels add pairs of products in 16 bits, which saturate unless one
// operand has seven bits. So the unsigned operand is split into two halves of at most 128, which are stacked and
// multiplied in one call; the two halves of the result add up to the exact sums.
template <class T>
class Halves {
public:
    Halves(Buffer<T> whole, int32_t zero_point)
        : whole_(whole),
          stacked_(2 * whole.size()),
          shift_((std::is_signed_v<T> ? 128 : 0) + (zero_point & 1)),
          zero_point_((zero_point + shift_) / 2) {}
    Buffer<uint8_t> stacked() const { return stacked_; }
    int32_t zero_point() const { return zero_point_; }

    void split() const {
        const Halves self = *this;  // which stores of bytes cannot alias
        for (int64_t i = 0, size = whole_.size(); i < size; i++) {
            const uint16_t value = self.whole_[i] + self.shift_;
            self.stacked_[i] = value / 2;
            self.stacked_[size + i] = value - value / 2;
        }
    }

private:
    Buffer<T> whole_;
    Buffer<uint8_t> stacked_;
    int32_t shift_, zero_point_;
};

// (a - a_zero) (b - b_zero), where a is m x k and row-major, and b is k x n.
struct Int8Product {
    int m, n, k;
    Buffer<uint8_t> a;
    int32_t a_zero;
    Buffer<int8_t> b;
    int32_t b_zero;
    bool b_col_major;

    template <class T>
    onednn::Call matmul(Buffer<T> c, bool pack, Stage<T> stage = {}) const {
        onednn::Attributes attributes;
        attributes.zero_point(DNNL_ARG_SRC, a_zero);
        attributes.zero_point(DNNL_ARG_WEIGHTS, b_zero);
        stage.fuse_into(attributes);
        using onednn::matrices;
        return onednn::matmul(matrices<uint8_t>(a, m, k), matrices<int8_t>(b, k, n, b_col_major), matrices<T>(c, m, n),
                              pack, attributes);
    }

    Int8Product of(const Halves<uint8_t>& halves) const {
        return {2 * m, n, k, halves.stacked(), halves.zero_point(), b, b_zero, b_col_major};
    }
};

// Enters a BLAS-like peer: `multiply(beta, sums)` gives s32, and any other output needs a second pass.
template <class T, class Multiply>
void enter_integer_blas(Race& race, const std::string& name, Stage<T> stage, const Output<T>& c, Multiply multiply) {
    race.peer(name, {"call", "packed"}, c, [&] {
        if constexpr (std::is_same_v<T, int32_t>) return [=] { multiply(stage.accumulate, c.actual); };
        else
            return [=, sums = Buffer<int32_t>(c.actual.size())] {
                multiply(0, sums);
                stage.finish(sums, nullptr, sums.size(), c.actual);
            };
    });
}

// The direct route, and the one by halves if that is inexact.
template <class T>
void enter_onednn_matmul(Race& race, const Int8Product& p, bool pack, Stage<T> stage, const Output<T>& c) {
    const std::string name = pack ? "onednn-packed" : "onednn-matmul";
    const Modes modes = pack ? Modes{"packed"} : Modes{"call", "packed"};
    if (race.peer(name, modes, c, [&] { return p.matmul(c.actual, pack, stage); })) return;
    race.peer(name + "-halves", modes, c, [&] {
        const Halves halves(p.a, p.a_zero);
        const Buffer<int32_t> sums(2 * c.actual.size());
        return [=, multiply = p.of(halves).matmul(sums, pack)] {
            halves.split();
            multiply();
            stage.finish(sums, sums + c.actual.size(), c.actual.size(), c.actual);
        };
    });
}

// `p.b` is column-major.
template <class T>
void enter_dense_int8_peers(Race& race, const Int8Product& p, Stage<T> stage, const Output<T>& c) {
    for (const bool pack : {false, true}) enter_onednn_matmul(race, p, pack, stage, c);
    static constexpr int32_t no_offset = 0;
    enter_integer_blas(race, "onednn-gemm", stage, c, [p](float beta, int32_t* sums) {
        dnnl_gemm_u8s8s32('N', 'T', 'F', p.m, p.n, p.k, 1, p.a, p.k, p.a_zero, p.b, p.k, p.b_zero, beta, sums, p.n,
                          &no_offset);
    });
#ifdef __x86_64__
    enter_integer_blas(race, "mkl", stage, c, [p](float beta, int32_t* sums) {
        cblas_gemm_s8u8s32(CblasRowMajor, CblasNoTrans, CblasTrans, CblasFixOffset, p.m, p.n, p.k, 1, p.a, p.k,
                           -p.a_zero, p.b, p.k, -p.b_zero, beta, sums, p.n, &no_offset);
    });
#endif
}
