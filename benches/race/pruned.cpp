// A prepared linear layer with pruned weights: input (m x k) times weights (n x k) transposed.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <iomanip>

#include "int8.h"
#include "weights.h"

namespace {

// The create mode computes nothing. The packed mode checks the operators that it makes.
struct NoOutput {
    void reset() const {}
    int64_t errors(bool) const { return 0; }
};

int64_t page_faults() {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

void copy_to_fresh_pages(const void* data, size_t bytes) {
    void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) throw std::bad_alloc();
    std::memcpy(copy, data, bytes);
    munmap(copy, bytes);
}

template <class In, class Out, class Weight>
void enter_create(Race& race, int64_t k, Buffer<Weight> weights) {
    if (!race.names_mode("create")) return;
    const size_t bytes = weights.size() * sizeof(Weight);
    race.ours("create", NoOutput(), [&](const Variant& variant) {
        const sparq_layer layer = make_layer<In, Out>(weights, variant, {});
        const int64_t n = weights.size() / k;
        const auto create_and_destroy = [=, create = SPARQ(sparq_linear_create),
                                         destroy = SPARQ(sparq_linear_destroy)] {
            sparq_linear* linear;
            succeed(create(&layer, n, k, &linear));
            destroy(linear);
            malloc_trim(0);  // or the next call would get these pages again, already faulted in
        };
        const size_t held = linear_info(create_linear(layer, n, k).get(), 1).bytes;
        create_and_destroy();
        const int64_t faults = page_faults();
        create_and_destroy();
        const double fresh = double(page_faults() - faults) * getpagesize();
        race.notes.try_emplace(
            "create", (std::ostringstream() << std::fixed << std::setprecision(2) << "holds " << double(held) / bytes
                                            << "x, faults in " << fresh / bytes << "x")
                          .str());
        return create_and_destroy;
    });
    race.peer("plain-copy", {"create"}, NoOutput(), [&] { return [=] { copy_to_fresh_pages(weights, bytes); }; });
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
