// Batched f32 products of lhs (m x k) and rhs (k x n), as in MACE's Gemm. Outputs are row-major.
#include "blas.h"
#include "onednn.h"
#include "ours.h"
#include "xnn.h"

#ifdef __x86_64__
#include <libxsmm.h>
#endif

namespace {

struct Problem {
    int batch, m, n, k;
    bool lhs_col_major, rhs_col_major, rhs_batched;
    Buffer<float> lhs, rhs;
    Output<float> c;

    // Makes a call that runs `multiply(lhs, rhs, c)` on each product of the batch.
    template <class Multiply>
    auto each(Multiply multiply) const {
        return [*this, multiply] {
            for (int64_t i = 0; i < batch; i++)
                multiply(lhs + i * m * k, rhs + i * rhs_batched * k * n, c.actual + i * m * n);
        };
    }
};

const Modes either{"call", "packed"};

Problem make_problem(const Workload& workload) {
    const int batch = workload.integer("batch", 1), m = workload.integer("m"), n = workload.integer("n"),
              k = workload.integer("k");
    const bool lhs_col_major = workload.integer("lhs_col_major", 0),
               rhs_col_major = workload.integer("rhs_col_major", 0), rhs_batched = workload.integer("rhs_batched", 0);
    Random random;
    const Buffer<float> lhs = random.values<float>(batch * m * k), c(batch * m * n),
                        rhs = random.values<float>((rhs_batched ? batch : 1) * k * n, workload.zeros());
    for (int i = 0; i < batch; i++)
        std::ranges::copy(plain_product<float, double>(m, n, k, lhs + i * m * k, rhs + i * rhs_batched * k * n),
                          c + i * m * n);
    return {batch,
            m,
            n,
            k,
            lhs_col_major,
            rhs_col_major,
            rhs_batched,
            lhs_col_major ? lhs.transposed(m, k) : lhs,
            rhs_col_major ? rhs.transposed(k, n) : rhs,
            Output(c)};
}

void enter_call(Race& race, const Problem& p) {
    race.ours("call", p.c, [&](const Variant& variant) {
        const auto major = [](bool col_major) { return col_major ? SPARQ_COL_MAJOR : SPARQ_ROW_MAJOR; };
        return [=, gemm = SPARQ(sparq_gemm_f32), context = context_for(variant)] {
            succeed(gemm(context.get(), p.batch, p.m, p.n, p.k, 1, p.lhs, major(p.lhs_col_major),
                         p.lhs_col_major ? p.m : p.k, p.m * p.k, p.rhs, major(p.rhs_col_major),
                         p.rhs_col_major ? p.k : p.n, p.rhs_batched * p.k * p.n, 0, p.c.actual, SPARQ_ROW_MAJOR, p.n,
                         p.m * p.n));
        };
    });
}

onednn::Call onednn_matmul(const Problem& p, bool pack) {
    using onednn::matrices;
    const bool stacks = p.batch == 1 || !(p.rhs_batched || p.lhs_col_major);  // into one taller product
    const int batch = stacks ? 0 : p.batch, rows = stacks ? p.batch * p.m : p.m;
    return onednn::matmul(matrices<float>(p.lhs, rows, p.k, p.lhs_col_major, batch),
                          matrices<float>(p.rhs, p.k, p.n, p.rhs_col_major, p.rhs_batched ? batch : batch > 0),
                          matrices<float>(p.c.actual, rows, p.n, false, batch), pack);
}

// Weights can be packed ahead only if the batch shares them, and sparq_linear takes row-major activations.
void enter_packed(Race& race, const Problem& p) {
    if (p.rhs_batched || p.lhs_col_major) return;
    const Buffer<float> weights = p.rhs_col_major ? p.rhs : p.rhs.transposed(p.k, p.n);
    enter_linear(race, p.k, p.lhs, weights, p.c);
    race.peer("onednn-packed", {"packed"}, p.c, [&] { return onednn_matmul(p, true); });
    race.peer("xnnpack", {"packed"}, p.c, [&] {
        return xnnpack_call(
            [&](xnn_operator_t* op) {
                return xnn_create_fully_connected_nc_f32(p.k, p.n, p.k, p.n, weights, nullptr, -INFINITY, INFINITY, 0,
                                                         op);
            },
            [&](xnn_operator_t op) {
                return xnn_setup_fully_connected_nc_f32(op, p.batch * p.m, p.lhs, p.c.actual, nullptr);
            });
    });
}

#ifdef __x86_64__
// libxsmm is column-major, so it computes C' = rhs' lhs'. It cannot take that first operand transposed.
auto libxsmm_call(const Problem& p) {
    const float alpha = 1, beta = 0;
    const int flags = p.lhs_col_major ? LIBXSMM_GEMM_FLAG_TRANS_B : 0, prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
    const int lhs_stride = p.lhs_col_major ? p.m : p.k;
    const auto kernel = libxsmm_smmdispatch(p.n, p.m, p.k, &p.n, &lhs_stride, &p.n, &alpha, &beta, &flags, &prefetch);
    if (!kernel) throw std::runtime_error("no kernel for this shape");
    return p.each([=, row_major = Buffer<float>(p.k * p.n)](const float* lhs, const float* rhs, float* c) {
        if (p.rhs_col_major) libxsmm_otrans(row_major, rhs, sizeof(float), p.k, p.n, p.k, p.n);
        kernel(p.rhs_col_major ? row_major.begin() : rhs, lhs, c);
    });
}

void enter_libxsmm(Race& race, Problem p) {
    race.peer("libxsmm", either, p.c, [&] { return libxsmm_call(p); });
    if (!p.rhs_col_major || p.rhs_batched) return;
    p.rhs = p.rhs.transposed(p.n, p.k), p.rhs_col_major = false;
    race.peer("libxsmm-packed", {"packed"}, p.c, [&] { return libxsmm_call(p); });
}
#endif

}  // namespace

Work sgemm(const Workload& workload, Race& race) {
    const Problem p = make_problem(workload);
    enter_call(race, p);
    enter_packed(race, p);
    race.peer("onednn-matmul", either, p.c, [&] { return onednn_matmul(p, false); });
    race.peer("onednn-gemm", either, p.c, [&] {
        return p.each([p](const float* lhs, const float* rhs, float* c) {
            dnnl_sgemm("NT"[p.lhs_col_major], "NT"[p.rhs_col_major], p.m, p.n, p.k, 1, lhs, p.lhs_col_major ? p.m : p.k,
                       rhs, p.rhs_col_major ? p.k : p.n, 0, c, p.n);
        });
    });
    const auto enter_blas = [&](const std::string& name, const SharedLibrary& library) {
        race.peer(name, either, p.c, [&] {
            return p.each([p, blas = Blas(library)](const float* lhs, const float* rhs, float* c) {
                blas.multiply(p.m, p.n, p.k, lhs, p.lhs_col_major, rhs, p.rhs_col_major, c);
            });
        });
    };
    enter_blas("openblas", openblas());
#ifdef __x86_64__
    enter_blas("mkl", SharedLibrary("libmkl_intel_lp64.so"));
    enter_libxsmm(race, p);
#endif
    return {2.0 * p.batch * p.m * p.rhs.non_zeros() / (p.rhs_batched ? p.batch : 1), false};
}
