// Sparse A (m x k) times dense B (k x n), through libxsmm's spmdm interface.
#define EIGEN_DONT_PARALLELIZE
#include <omp.h>

#include <Eigen/Sparse>
#include <iomanip>

#include "blas.h"
#include "onednn.h"
#include "race.h"
#include "weights.h"

#ifdef __x86_64__
#include <libxsmm.h>
#include <mkl_spblas.h>
#else
#include <sparq/libxsmm/libxsmm_spmdm.h>
#endif

namespace {

struct Problem {
    int m, n, k;
    bool col_major;  // of B and C
    bool real;       // A is a trained model's
    Buffer<float> a, b;
    Output<float> c;
};

Problem make_problem(const Workload& workload, bool bf16) {
    const int m = workload.integer("m"), n = workload.integer("n"), k = workload.integer("k");
    const bool real = has_real_weights(workload);
    Random random;
    Buffer<float> a = sparse_weights<float>(workload, random, m, k);
    Buffer<float> b = random.values<float>(k * n);
    if (bf16) a = a.map(narrow).map(widen), b = b.map(narrow).map(widen);
    const Buffer<float> c = plain_product<float, double>(m, n, k, a.begin(), b.begin());
    if (workload.integer("col_major", 0))
        return {m, n, k, true, real, a, b.transposed(k, n), Output(c.transposed(m, n))};
    return {m, n, k, false, real, a, b, Output(c)};
}

// libxsmm reads up to 127 rows past a bf16 B.
Buffer<libxsmm_bfloat16> narrow_with_spare_rows(const Problem& problem) {
    Buffer<libxsmm_bfloat16> b((problem.k + 127) * problem.n);
    std::transform(problem.b.begin(), problem.b.end(), b.begin(), narrow);
    return b;
}

// The interface, as either library implements it, for operands of type T.
template <class T>
struct Interface {
    decltype(&libxsmm_spmdm_init) init;
    decltype(&libxsmm_spmdm_destroy) destroy;
    int (*slice_blocks)(const libxsmm_spmdm_handle*);
    int (*compute_blocks)(const libxsmm_spmdm_handle*);
    void (*slice)(const libxsmm_spmdm_handle*, char, const T*, libxsmm_CSR_sparseslice*, int, int, int);
    void (*compute)(const libxsmm_spmdm_handle*, char, char, const T*, libxsmm_CSR_sparseslice*, const T*, char,
                    const T*, float*, int, int, int);
};

#define LINKED(name) &name
#define INTERFACE(FIND, TYPE)                               \
    {FIND(libxsmm_spmdm_init),                              \
     FIND(libxsmm_spmdm_destroy),                           \
     FIND(libxsmm_spmdm_get_num_createSparseSlice_blocks),  \
     FIND(libxsmm_spmdm_get_num_compute_blocks),            \
     FIND(libxsmm_spmdm_createSparseSlice_##TYPE##_thread), \
     FIND(libxsmm_spmdm_compute_##TYPE##_thread)}

// A caller of the interface, with one handle. Its threads share the blocks through OpenMP, as real callers' do.
template <class T>
class Client {
public:
    Client(Interface<T> interface, const Problem& problem, Buffer<T> a, Buffer<T> b, int threads)
        : interface_(interface), problem_(problem), a_(a), b_(b), threads_(threads) {
        interface_.init(problem.m, problem.n, problem.k, threads, &handle_, &slices_);
        slice_blocks_ = interface_.slice_blocks(&handle_);
        compute_blocks_ = interface_.compute_blocks(&handle_);
    }
    Client(const Client&) = delete;
    ~Client() { interface_.destroy(&handle_); }

    void slice() const {
        share(slice_blocks_,
              [&](int block, int id) { interface_.slice(&handle_, 'N', a_, slices_, block, id, threads_); });
    }

    void compute() const {
        const char order = problem_.col_major ? 'T' : 'N';
        const T unread_alpha = 1, beta = 0;
        share(compute_blocks_, [&](int block, int id) {
            interface_.compute(&handle_, 'N', order, &unread_alpha, slices_, b_, order, &beta, problem_.c.actual, block,
                               id, threads_);
        });
    }

    // Counts the elements in which the public slices differ from A.
    int64_t slice_errors() const {
        const Output<float> dense(problem_.a);
        for (int block = 0; block < slice_blocks_; block++) {
            const libxsmm_CSR_sparseslice& slice = slices_[block];
            const int top = block % handle_.mb * handle_.bm, left = block / handle_.mb * handle_.bk;
            for (int row = 0; row < std::min(handle_.bm, problem_.m - top); row++)
                for (int entry = slice.rowidx[row]; entry < slice.rowidx[row + 1]; entry++) {
                    if (left + slice.colidx[entry] >= problem_.k) return dense.actual.size();
                    dense.actual[(top + row) * problem_.k + left + slice.colidx[entry]] += slice.values[entry];
                }
        }
        return dense.errors(true);
    }

private:
    template <class Run>
    void share(int blocks, Run run) const {
        if (threads_ == 1 || blocks == 1) {
            for (int block = 0; block < blocks; block++) run(block, 0);
            return;
        }
#pragma omp parallel for num_threads(threads_) schedule(dynamic)
        for (int block = 0; block < blocks; block++) run(block, omp_get_thread_num());
    }

    Interface<T> interface_;
    Problem problem_;
    Buffer<T> a_, b_;
    int threads_, slice_blocks_, compute_blocks_;
    libxsmm_spmdm_handle handle_;
    libxsmm_CSR_sparseslice* slices_;
};

// The output of the slice mode: the slices of the client that was made last.
template <class T>
struct Slices {
    std::shared_ptr<Client<T>> client;
    void reset() const {}  // a new handle holds nothing of A
    int64_t errors(bool) const { return client->slice_errors(); }
};

template <class T>
void enter_clients(Race& race, const Problem& problem, Buffer<T> a, Buffer<T> b, Interface<T> (*find_ours)(),
                   std::optional<Interface<T>> libxsmm) {
    Slices<T> slices;
    const auto computing = [&](Interface<T> interface, int threads) {
        const auto client = std::make_shared<Client<T>>(interface, problem, a, b, threads);
        client->slice();
        return [client] { client->compute(); };
    };
    const auto slicing = [&](Interface<T> interface, int threads) {
        slices.client = std::make_shared<Client<T>>(interface, problem, a, b, threads);
        return [client = slices.client] { client->slice(); };
    };
    race.ours("compute", problem.c, [&](const Variant& variant) { return computing(find_ours(), variant.threads); });
    race.ours("slice", slices, [&](const Variant& variant) { return slicing(find_ours(), variant.threads); });
    if (!libxsmm) return;

    const Buffer<float> our_result = problem.c.actual.copy();
    const size_t entered = race.contestants.size();
    race.peer("libxsmm", {"compute"}, problem.c, [&] { return computing(*libxsmm, 1); });
    if (problem.real && race.contestants.size() > entered) {
        float difference = 0, largest = 0;
        for (int64_t i = 0; i < our_result.size(); i++) {
            difference = std::max(difference, std::abs(our_result[i] - problem.c.actual[i]));
            largest = std::max(largest, std::abs(our_result[i]));
        }
        race.notes["compute"] =
            (std::ostringstream() << "within " << std::setprecision(1) << difference / largest << " of libxsmm").str();
    }
    race.peer("libxsmm", {"slice"}, slices, [&] { return slicing(*libxsmm, 1); });
}

using Csr = Eigen::SparseMatrix<float, Eigen::RowMajor>;
template <int order>
using Dense = Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, order>>;

void enter_sparse_peers(Race& race, const Problem& p) {
    const auto csr = std::make_shared<Csr>(Dense<Eigen::RowMajor>(p.a, p.m, p.k).sparseView());
    const auto eigen = [&]<int order>() {
        race.peer("eigen-sparse", {"compute"}, p.c, [&] {
            return [=] { Dense<order>(p.c.actual, p.m, p.n).noalias() = *csr * Dense<order>(p.b, p.k, p.n); };
        });
    };
    if (p.col_major || p.n == 1) eigen.operator()<Eigen::ColMajor>();
    else eigen.operator()<Eigen::RowMajor>();

#ifdef __x86_64__
    race.peer("mkl-sparse", {"compute"}, p.c, [&] {
        constexpr auto as_is = SPARSE_OPERATION_NON_TRANSPOSE;
        constexpr int many_calls = 100000;
        const matrix_descr general{SPARSE_MATRIX_TYPE_GENERAL, SPARSE_FILL_MODE_FULL, SPARSE_DIAG_NON_UNIT};
        const auto layout = p.col_major ? SPARSE_LAYOUT_COLUMN_MAJOR : SPARSE_LAYOUT_ROW_MAJOR;
        sparse_matrix_t a;
        if (mkl_sparse_s_create_csr(&a, SPARSE_INDEX_BASE_ZERO, p.m, p.k, csr->outerIndexPtr(),
                                    csr->outerIndexPtr() + 1, csr->innerIndexPtr(), csr->valuePtr()))
            throw std::runtime_error("matrix refused");
        if (p.n == 1) mkl_sparse_set_mv_hint(a, as_is, general, many_calls);
        else mkl_sparse_set_mm_hint(a, as_is, general, layout, p.n, many_calls);
        mkl_sparse_optimize(a);
        return [=, arrays = csr, owner = std::shared_ptr<sparse_matrix>(a, mkl_sparse_destroy)] {
            if (p.n == 1) mkl_sparse_s_mv(as_is, 1, a, general, p.b, 0, p.c.actual);
            else
                mkl_sparse_s_mm(as_is, 1, a, general, layout, p.b, p.n, p.col_major ? p.k : p.n, 0, p.c.actual,
                                p.col_major ? p.m : p.n);
        };
    });
#endif
}

// A column-major C is computed as its transpose, B' A'.
void enter_dense_peers(Race& race, const Problem& p) {
    const int rows = p.col_major ? p.n : p.m, columns = p.col_major ? p.m : p.n;
    const Buffer<float> left = p.col_major ? p.b : p.a, right = p.col_major ? p.a : p.b;
    race.peer("onednn-dense", {"compute"}, p.c, [&] {
        using onednn::matrices;
        return onednn::matmul(matrices<float>(left, rows, p.k), matrices<float>(right, p.k, columns, p.col_major),
                              matrices<float>(p.c.actual, rows, columns), p.col_major);
    });
    race.peer("openblas-dense", {"compute"}, p.c, [&] {
        return [=, blas = Blas(openblas())] {
            blas.multiply(rows, columns, p.k, left, false, right, p.col_major, p.c.actual);
        };
    });
}

}  // namespace

#define OURS(T, TYPE) [] { return Interface<T> INTERFACE(SPARQ, TYPE); }
#ifdef __x86_64__
#define LIBXSMM(T, TYPE) Interface<T> INTERFACE(LINKED, TYPE)
#else
#define LIBXSMM(T, TYPE) std::nullopt
#endif

Work spmdm(const Workload& workload, Race& race) {
    const bool bf16 = workload.choice("type", {"f32", "bf16"}) == "bf16";
    const Problem p = make_problem(workload, bf16);
    if (bf16)
        enter_clients<libxsmm_bfloat16>(race, p, p.a.map(narrow), narrow_with_spare_rows(p),
                                        OURS(libxsmm_bfloat16, bfloat16), LIBXSMM(libxsmm_bfloat16, bfloat16));
    else enter_clients<float>(race, p, p.a, p.b, OURS(float, fp32), LIBXSMM(float, fp32));
    enter_sparse_peers(race, p);
    enter_dense_peers(race, p);
    return {2.0 * p.a.non_zeros() * p.n, false, double(p.a.size())};
}
