// Operands and outputs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <random>
#include <type_traits>
#include <vector>

// Owns every Buffer until its row has been raced.
inline std::vector<std::shared_ptr<void>> row_memory;

// A zeroed, 64-byte aligned array. Copies refer to the same elements.
template <class T>
class Buffer {
public:
    // The spare line is for XNNPACK, which reads past its inputs.
    explicit Buffer(int64_t size)
        : size_(size), data_(static_cast<T*>(std::aligned_alloc(64, (size * sizeof(T) / 64 + 2) * 64))) {
        if (!data_) throw std::bad_alloc();
        row_memory.emplace_back(data_, std::free);
        std::fill(begin(), end(), T{});
    }
    int64_t size() const { return size_; }
    T* begin() const { return data_; }
    T* end() const { return begin() + size_; }
    operator T*() const { return begin(); }

    template <class F>
    auto map(F convert) const {
        Buffer<std::invoke_result_t<F, T>> result(size_);
        std::transform(begin(), end(), result.begin(), convert);
        return result;
    }

    Buffer copy() const {
        return map([](T value) { return value; });
    }

    // Takes the buffer as row-major matrices of rows x columns, and transposes each.
    Buffer transposed(int64_t rows, int64_t columns) const {
        Buffer result(size_);
        for (int64_t start = 0; start < size_; start += rows * columns)
            for (int64_t i = 0; i < rows; i++)
                for (int64_t j = 0; j < columns; j++) result[start + j * rows + i] = begin()[start + i * columns + j];
        return result;
    }

    int64_t non_zeros() const { return size_ - std::count(begin(), end(), T{}); }

private:
    int64_t size_;
    T* data_;
};

// Seeded alike for every workload, so a row's data does not depend on which other rows run.
class Random {
public:
    // Floats in (-1, 1) or integers over their range; each is zero with a chance of `zeros` percent.
    template <class T>
    Buffer<T> values(int64_t size, double zeros = 0) {
        Buffer<T> result(size);
        for (T& value : result) {
            const uint64_t bits = engine_();
            if ((bits >> 32) * 0x1p-32 * 100 < zeros) continue;
            value = std::is_floating_point_v<T> ? T(((bits & 0x7fffff) + 0.5) * 0x1p-22 - 1) : T(bits);
        }
        return result;
    }

private:
    std::mt19937_64 engine_;
};

// Where the contestants write, and what a plain loop says they should.
template <class T>
struct Output {
    // Float sums may be taken in any order; integers must be exact.
    explicit Output(Buffer<T> truth) : expected(truth), before(truth.map(unlike)), actual(truth.size()) {
        if constexpr (std::is_floating_point_v<T>)
            for (T value : truth) slack = peer_slack = std::max(slack, 1e-5 * std::abs(value));
    }

    void reset() const { std::copy(before.begin(), before.end(), actual.begin()); }

    int64_t errors(bool ours) const {
        int64_t count = 0;
        for (int64_t i = 0; i < actual.size(); i++)
            count += !(std::abs(double(actual[i]) - double(expected[i])) <= (ours ? slack : peer_slack));
        return count;
    }

    Buffer<T> expected, before, actual;
    double slack = 0, peer_slack = 0;

private:
    static T unlike(T value) {
        if constexpr (std::is_floating_point_v<T>) return std::numeric_limits<T>::quiet_NaN();
        else return T(value ^ 0x80);
    }
};

// The plain loop behind every matrix product: row-major a (m x k) times row-major b (k x n), summed as Sum.
template <class T, class Sum, class A, class B>
Buffer<T> plain_product(int64_t m, int64_t n, int64_t k, const A* a, const B* b) {
    Buffer<Sum> c(m * n);
    for (int64_t i = 0; i < m; i++)
        for (int64_t p = 0; p < k; p++)
            if (const Sum factor = a[i * k + p])
                for (int64_t j = 0; j < n; j++) c[i * n + j] += factor * b[p * n + j];
    return c.map([](Sum sum) { return T(sum); });
}
