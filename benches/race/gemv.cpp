// A row-major f32 matrix (m x k) times a vector, as in MACE's Gemv.
#include "blas.h"
#include "ours.h"

Work gemv(const Workload& workload, Race& race) {
    const int m = workload.integer("m"), k = workload.integer("k");
    Random random;
    const Buffer<float> matrix = random.values<float>(m * k), vector = random.values<float>(k),
                        sums = plain_product<float, double>(m, 1, k, matrix.begin(), vector.begin());
    const float* const bias = workload.integer("bias", 0) ? random.values<float>(m).begin() : nullptr;
    for (int i = 0; bias && i < m; i++) sums[i] += bias[i];
    const Output output(sums);
    float* const y = output.actual;

    race.ours("call", output, [&](const Variant&) {
        return [=, run = SPARQ(sparq_mace_gemv)] { succeed(run(SPARQ_F32, matrix, vector, bias, 1, m, k, 1, 1, y)); };
    });
    const auto enter_blas = [&](const std::string& name, const SharedLibrary& library) {
        race.peer(name, {"call"}, output, [&] {
            return [=, blas = Blas(library)] {
                if (bias) std::copy_n(bias, m, y);
                blas.gemv(Blas::row_major, Blas::as_is, m, k, 1, matrix, k, vector, 1, bias ? 1 : 0, y, 1);
            };
        });
    };
    enter_blas("openblas", openblas());
#ifdef __x86_64__
    enter_blas("mkl", SharedLibrary("libmkl_intel_lp64.so"));
#endif
    return {2.0 * m * k, false};
}
