// u8 lhs (m x k) times u8 rhs (n x k) with offsets, as in gemmlowp's meta interface.
#ifdef __AVX2__
#define GEMMLOWP_ENABLE_AVX2
#endif
#include <gemmlowp/public/gemmlowp.h>

#include "int8.h"
#include "xnn.h"

namespace {

constexpr int32_t lhs_zero = 125, rhs_zero = 131, q8_zero = 128;

struct Problem {
    int m, n, k;
    Buffer<uint8_t> lhs, rhs;
    Buffer<int32_t> sums;
};

// gemmlowp's 8-bit output stage, set to about the same scale and zero point as the other contestants'.
struct FixedPoint {
    static constexpr int32_t shift = 20;
    explicit FixedPoint(int depth)
        : multiplier(std::lround(spreading_scale(depth) * (1 << shift))), offset((q8_zero << shift) / multiplier) {}
    float scale() const { return float(multiplier) / (1 << shift); }
    uint8_t operator()(int32_t sum) const {
        return std::clamp(((sum + offset) * multiplier + (1 << (shift - 1))) >> shift, 0, 255);
    }
    int32_t multiplier, offset;
};

// `tail` is what the function takes between the offsets and the result.
template <class T, class Find, class... Tail>
void enter_meta(Race& race, const Problem& p, const Output<T>& c, Find find, Tail... tail) {
    race.ours("call", c, [&](const Variant& variant) {
        return [=, gemm = find(), threads = variant.threads] {
            succeed(
                gemm(nullptr, threads, nullptr, p.lhs, p.rhs, p.m, p.n, p.k, -lhs_zero, -rhs_zero, tail..., c.actual));
        };
    });
}

template <class T, class Pipeline>
auto gemmlowp_call(const Problem& p, T* c, Pipeline pipeline) {
    using namespace gemmlowp;
    const auto context = std::make_shared<GemmContext>();
    context->set_max_num_threads(1);
    return [=] {
        MatrixMap<T, MapOrder::RowMajor> result(c, p.m, p.n);
        GemmWithOutputPipeline<uint8_t, T, DefaultL8R8BitDepthParams>(
            context.get(), MatrixMap<const uint8_t, MapOrder::RowMajor>(p.lhs, p.m, p.k),
            MatrixMap<const uint8_t, MapOrder::ColMajor>(p.rhs, p.k, p.n), &result, -lhs_zero, -rhs_zero, pipeline);
    };
}

// Enters the contestants that take every output type alike, and returns their output.
template <class T>
Output<T> enter_common(Race& race, const Problem& p, Stage<T> stage) {
    const Output<T> c = requantized_output(p.sums.map(stage));
    const Buffer<int8_t> signed_rhs = p.rhs.map([](uint8_t value) { return int8_t(value - 128); });
    enter_dense_int8_peers(race, {p.m, p.n, p.k, p.lhs, lhs_zero, signed_rhs, rhs_zero - 128, true}, stage, c);
    enter_linear(race, p.k, p.lhs, p.rhs, c, {lhs_zero, rhs_zero, stage.zero_point, stage.scale});
    return c;
}

void enter_q8(Race& race, const Problem& p) {
    const FixedPoint fixed(p.k);
    Output<uint8_t> c = enter_common<uint8_t>(race, p, {fixed.scale(), q8_zero});
    race.peer("xnnpack", {"packed"}, c, [&] {
        return xnnpack_call(
            [&](xnn_operator_t* op) {
                return xnn_create_fully_connected_nc_qu8(p.k, p.n, p.k, p.n, lhs_zero, 1, rhs_zero, fixed.scale(),
                                                         p.rhs, nullptr, q8_zero, 1, 0, 255, 0, op);
            },
            [&](xnn_operator_t op) { return xnn_setup_fully_connected_nc_qu8(op, p.m, p.lhs, c.actual, nullptr); });
    });
    c.expected = p.sums.map(fixed);
    enter_meta(
        race, p, c, [] { return SPARQ(sparq_meta_multi_thread_gemm_q8); }, fixed.offset, fixed.multiplier, fixed.shift);
    race.peer("gemmlowp", {"call", "packed"}, c, [&] {
        return gemmlowp_call<uint8_t>(
            p, c.actual, gemmlowp::MakeStandardOutputPipeline(fixed.offset, fixed.multiplier, fixed.shift));
    });
}

void enter_i32(Race& race, const Problem& p) {
    const Output<int32_t> c = enter_common<int32_t>(race, p, {});
    enter_meta(race, p, c, [] { return SPARQ(sparq_meta_multi_thread_gemm_i32); });
    race.peer("gemmlowp", {"call", "packed"}, c, [&] { return gemmlowp_call<int32_t>(p, c.actual, std::tuple()); });
}

void enter_f32(Race& race, const Problem& p) {
    const Stage<float> stage{spreading_scale(p.k)};
    const Output<float> c = enter_common(race, p, stage);
    enter_meta(race, p, c, [] { return SPARQ(sparq_meta_multi_thread_gemm_f); }, stage.scale);
    race.peer("gemmlowp", {"call", "packed"}, c, [&] {
        const Buffer<int32_t> sums(p.sums.size());
        return [=, multiply = gemmlowp_call<int32_t>(p, sums, std::tuple())] {
            multiply();
            stage.finish(sums, nullptr, sums.size(), c.actual);
        };
    });
}

}  // namespace

Work qgemm(const Workload& workload, Race& race) {
    const int m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    Random random;
    const Buffer<uint8_t> lhs = random.values<uint8_t>(m * k), rhs = random.values<uint8_t>(n * k);
    const auto minus = [](int32_t zero) { return [zero](uint8_t value) { return value - zero; }; };
    const Problem p{m,
                    n,
                    k,
                    lhs,
                    rhs,
                    plain_product<int32_t, int32_t>(m, n, k, lhs.map(minus(lhs_zero)).begin(),
                                                    rhs.transposed(n, k).map(minus(rhs_zero)).begin())};
    const std::string out = workload.choice("out", {"q8", "i32", "f32"});
    (out == "q8" ? enter_q8 : out == "i32" ? enter_i32 : enter_f32)(race, p);
    return {2.0 * m * n * k, true};
}
