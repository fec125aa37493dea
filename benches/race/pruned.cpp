// A prepared linear layer with pruned weights: input (m x k) times weights (n x k) transposed.
#include "create.h"
#include "int8.h"
#include "weights.h"

namespace {

template <class In, class Out, class Weight>
void enter_create(Race& race, int64_t k, Buffer<Weight> weights) {
    ::enter_create(race, weights.size() / k, k, weights.size() * sizeof(Weight),
                   [&](const Variant& variant) { return make_layer<In, Out>(weights, variant, {}); });
}

// The weights go first, since the plain loop skips its left operand's zeros.
template <class Out, class Sum, class In, class Weight>
Output<Out> expected_output(int m, int n, int k, Buffer<In> input, Buffer<Weight> weights) {
    return Output(plain_product<Out, Sum>(n, m, k, weights.begin(), input.transposed(m, k).begin()).transposed(n, m));
}

// These two return the number of non-zero weights.
int64_t enter_int8(const Workload& workload, Race& race, int m, int n, int k) {
    Random random;
    const Buffer<uint8_t> input = random.values<uint8_t>(m * k);
    const Buffer<int8_t> weights = sparse_weights<int8_t>(workload, random, n, k);
    const Output output = expected_output<int32_t, int32_t>(m, n, k, input, weights);
    enter_linear(race, k, input, weights, output);
    enter_onednn_matmul(race, {m, n, k, input, 0, weights, 0, true}, true, {}, output);
    enter_create<uint8_t, int32_t>(race, k, weights);
    return weights.non_zeros();
}

int64_t enter_float(const Workload& workload, Race& race, int m, int n, int k, bool bf16) {
    Random random;
    const Buffer<float> input = random.values<float>(m * k);
    Buffer<float> weights = sparse_weights<float>(workload, random, n, k);
    if (bf16) weights = weights.map(narrow).map(widen);
    const Output output = expected_output<float, double>(m, n, k, input, weights);
    const auto enter_ours = [&](auto stored) {
        enter_linear(race, k, input, stored, output);
        enter_create<float, float>(race, k, stored);
    };
    if (bf16) enter_ours(weights.map(narrow));
    else enter_ours(weights);
    race.peer("onednn-packed", {"packed"}, output, [&] {
        using onednn::matrices;
        return onednn::matmul(matrices<float>(input, m, k), matrices<float>(weights, k, n, true),
                              matrices<float>(output.actual, m, n), true);
    });
    return weights.non_zeros();
}

}  // namespace

Work pruned(const Workload& workload, Race& race) {
    const int m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    const std::string type = workload.choice("type", {"int8", "f32", "bf16"}), zeros = workload.text("zeros", "0");
    race.count_dense_engine_as_peer("packed");
    const int64_t non_zeros =
        type == "int8" ? enter_int8(workload, race, m, n, k) : enter_float(workload, race, m, n, k, type == "bf16");
    return {2.0 * m * non_zeros, type == "int8", double(n) * k,
            type + " " + (zeros == "50" || zeros == "2:4" ? "50% and 2:4" : zeros + "%")};
}
