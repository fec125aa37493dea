// Unpadded f32 products through a CBLAS.
#pragma once

#include "peers.h"

// The prototypes are spelled out because OpenBLAS's and MKL's headers cannot be included together.
struct Blas {
    static constexpr int row_major = 101, col_major = 102, as_is = 111, transposed = 112;
    using Gemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*, int);
    using Gemv = void(int, int, int, int, float, const float*, int, const float*, int, float, float*, int);

    explicit Blas(const SharedLibrary& library)
        : gemm(library.find<Gemm>("cblas_sgemm")), gemv(library.find<Gemv>("cblas_sgemv")) {}

    // Row-major c (m x n) = a (m x k) b (k x n).
    void multiply(int m, int n, int k, const float* a, bool a_col_major, const float* b, bool b_col_major,
                  float* c) const {
        const int lda = a_col_major ? m : k, ldb = b_col_major ? k : n;
        if (n == 1) gemv(a_col_major ? col_major : row_major, as_is, m, k, 1, a, lda, b, 1, 0, c, 1);
        else if (m == 1) gemv(b_col_major ? row_major : col_major, as_is, n, k, 1, b, ldb, a, 1, 0, c, 1);
        else
            gemm(row_major, a_col_major ? transposed : as_is, b_col_major ? transposed : as_is, m, n, k, 1, a, lda, b,
                 ldb, 0, c, n);
    }

    Gemm* gemm;
    Gemv* gemv;
};
