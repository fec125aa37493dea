// Dense u8 activations times sparse s8 weights into s32, as in FBGEMM's SpMDM and SparseConv.
#include "int8.h"

namespace {

// Weights (n x k) in compressed sparse columns: one column per output.
struct Columns {
    Columns(Buffer<int8_t> weights, int n, int k)
        : n(n), k(k), starts(n + 1), rows(weights.non_zeros()), values(rows.size()) {
        for (int j = 0, entry = 0; j < n; starts[++j] = entry)
            for (int p = 0; p < k; p++)
                if (weights[j * k + p]) rows[entry] = p, values[entry++] = weights[j * k + p];
    }

    sparq_csc view() const {
        sparq_csc matrix{};
        matrix.struct_size = sizeof matrix;
        matrix.rows = k;
        matrix.columns = n;
        matrix.column_starts = starts;
        matrix.values = values;
        matrix.row_indices = rows;
        matrix.value_count = matrix.row_index_count = values.size();
        return matrix;
    }

    // `x(i, entry)` is the activation of output row i that an entry multiplies.
    template <class Activation>
    void plain_loop(int m, bool accumulate, int32_t* c, Activation x) const {
        const Columns b = *this;  // which stores to c cannot alias
        for (int i = 0; i < m; i++)
            for (int j = 0; j < b.n; j++) {
                uint32_t sum = accumulate ? c[i * b.n + j] : 0;
                for (int entry = b.starts[j]; entry < b.starts[j + 1]; entry++) sum += x(i, entry) * b.values[entry];
                c[i * b.n + j] = sum;
            }
    }

    int n, k;
    Buffer<int32_t> starts;
    Buffer<uint16_t> rows;
    Buffer<int8_t> values;
};

// These entry points start no threads: callers give each of theirs a range of rows. `run(block, c)` computes one.
template <class Run>
auto share_rows(int m, int n, int32_t* c, int threads, Run run) {
    return [=] {
        if (threads == 1) return succeed(run(sparq_block{0, m, 0, n}, c));
#pragma omp parallel for num_threads(threads)
        for (int part = 0; part < threads; part++) {
            const int64_t first = int64_t(m) * part / threads, last = int64_t(m) * (part + 1) / threads;
            run(sparq_block{first, last - first, 0, n}, c + first * n);  // a refusal shows as a wrong output
        }
    };
}

}  // namespace

Work csc(const Workload& workload, Race& race) {
    const int m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    const bool accumulate = workload.integer("accumulate", 0);
    Random random;
    const Buffer<uint8_t> a = random.values<uint8_t>(m * k);
    const Buffer<int8_t> weights = random.values<int8_t>(n * k, workload.zeros());
    const Columns b(weights, n, k);
    Output c(plain_product<int32_t, int32_t>(m, n, k, a.begin(), weights.transposed(n, k).begin()));
    if (accumulate) {
        c.before = random.values<int16_t>(m * n).map([](int32_t value) { return value; });
        std::ranges::transform(c.expected, c.before, c.expected.begin(), std::plus());
    }

    race.ours("call", c, [&](const Variant& variant) {
        return share_rows(m, n, c.actual, variant.threads,
                          [=, matrix = b.view(), spmdm = SPARQ(sparq_csc_spmdm)](sparq_block block, int32_t* corner) {
                              return spmdm(&matrix, &block, a, k, accumulate, corner, n);
                          });
    });
    if (!accumulate) enter_linear(race, k, a, weights, c);
    enter_dense_int8_peers(race, {m, n, k, a, 0, weights, 0, true}, {.accumulate = accumulate}, c);
    race.peer("plain-loop", {"call", "packed"}, c, [&] {
        return
            [=] { b.plain_loop(m, accumulate, c.actual, [=](int i, int entry) { return a[i * k + b.rows[entry]]; }); };
    });
    return {2.0 * m * b.values.size(), true};
}

Work sparseconv(const Workload& workload, Race& race) {
    constexpr int32_t zero_point = 123;
    const int channels = workload.integer("c"), h = workload.integer("h"), w = workload.integer("w"),
              n = workload.integer("oc");
    const int kernel = workload.integer("kernel"), stride = workload.integer("stride", 1),
              pad = workload.integer("pad", 0);
    const int oh = (h + 2 * pad - kernel) / stride + 1, ow = (w + 2 * pad - kernel) / stride + 1;
    const int m = oh * ow, k = kernel * kernel * channels;
    Random random;
    const Buffer<uint8_t> a = random.values<uint8_t>(h * w * channels);
    const Columns b(random.values<int8_t>(n * k, workload.zeros()), n, k);
    const Buffer<int16_t> tap_rows = b.rows.map([&](int p) { return int16_t(p / channels / kernel); }),
                          tap_columns = b.rows.map([&](int p) { return int16_t(p / channels % kernel); }),
                          tap_channels = b.rows.map([&](int p) { return int16_t(p % channels); });

    const auto plain_loop = [=](int32_t* c) {
        b.plain_loop(m, false, c, [=](int pixel, int entry) -> int32_t {
            const int y = pixel / ow * stride - pad + tap_rows[entry],
                      x = pixel % ow * stride - pad + tap_columns[entry];
            return y < 0 || y >= h || x < 0 || x >= w ? zero_point : a[(y * w + x) * channels + tap_channels[entry]];
        });
    };
    const Buffer<int32_t> expected(m * n);
    plain_loop(expected);
    const Output c(expected);

    sparq_csc matrix = b.view();
    matrix.tap_rows = tap_rows;
    matrix.tap_columns = tap_columns;
    matrix.tap_channels = tap_channels;
    matrix.tap_count = b.values.size();
    const sparq_csc_image image{sizeof image, 1, channels, {h, w}, {oh, ow}, {stride, stride}, {pad, pad}, zero_point};
    race.ours("call", c, [&](const Variant& variant) {
        return share_rows(m, n, c.actual, variant.threads,
                          [=, conv = SPARQ(sparq_csc_conv)](sparq_block block, int32_t* corner) {
                              return conv(&matrix, &image, &block, a, false, corner, n);
                          });
    });
    race.peer("plain-loop", {"call"}, c, [&] { return [=] { plain_loop(c.actual); }; });
    return {2.0 * m * b.values.size(), true};
}
