// An owning form of guarded_alloc for the C++ clients.
#ifndef SPARQ_TEST_GUARDED_HPP
#define SPARQ_TEST_GUARDED_HPP

#include "support.h"

// Zeroed elements that end at an inaccessible page.
template <typename T>
class Guarded {
 public:
  explicit Guarded(int64_t count) : count_(count), data_(static_cast<T*>(guarded_alloc(bytes(), GUARD_AFTER))) {}
  Guarded(int64_t count, uint64_t* state, int64_t lo, int64_t hi) : Guarded(count) {
    for (T& value : *this) value = static_cast<T>(static_cast<int32_t>(uniform(state, lo, hi)));
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { guarded_free(data_, bytes()); }

  size_t bytes() const { return count_ * sizeof(T); }
  T* begin() const { return data_; }
  T* end() const { return data_ + count_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  size_t count_;
  T* data_;
};

#endif
