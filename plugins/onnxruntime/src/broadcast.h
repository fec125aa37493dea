// Shapes, strides and element-wise loops under ONNX's broadcasting.
#pragma once

#include <algorithm>

#include "pool.h"

namespace sparq_ep {

int64_t element_count(const Shape& shape);
// Unless the condition holds, it throws an error such as "the input's shape [2, 3] does not fit the weights".
void check_shape(bool condition, const char* name, const Shape& shape, const char* problem);
// The shape with axes of 1 in front, up to this rank.
Shape with_rank(Shape shape, size_t rank);
// All axes but the last two, which are those of a matrix.
inline Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
// The shape that both broadcast to. The error calls the second one `name`.
Shape broadcast(const Shape& shape, const Shape& other, const char* name);
// The strides of a tensor without gaps, when it is broadcast to this rank. An axis of 1 has the stride 0.
Shape broadcast_strides(const Shape& shape, size_t rank);
// The offset of the element with this row-major index in `shape`, under the first of these strides.
int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides);

// An operand of an element-wise loop. Its strides count elements, and there is one for each axis of the loop.
template <typename T>
struct Strided {
  T* data;
  Shape strides;
};

// Drops the axes of 1, and joins neighbouring axes that every operand steps through evenly. Two axes or more remain.
void merge_axes(Shape& shape, std::initializer_list<Shape*> strides);

struct Copy {
  float operator()(float value, float) const { return value; }
};

// Sets each element of `to` to `operation(a, b)`. The output may be one of the inputs, with the same strides.
template <typename A, typename B, typename Operation>
void combine(Shape shape, Strided<float> to, Strided<const A> a, Strided<const B> b, Operation operation) {
  // Fewer elements do not repay the waking of a thread.
  constexpr int64_t kTaskElements = 1 << 15;
  if (element_count(shape) == 0) return;
  merge_axes(shape, {&to.strides, &a.strides, &b.strides});
  const size_t last = shape.size() - 1;
  const int64_t length = shape[last];
  const int64_t to_step = to.strides[last], a_step = a.strides[last], b_step = b.strides[last];
  const auto run_row = [=](float* y, const A* u, const B* v) {
    // The compiler vectorizes the loops whose steps it knows.
    if (to_step == 1 && a_step == 1 && b_step == 1) {
      if constexpr (std::is_same_v<Operation, Copy>) std::copy_n(u, length, y);
      else std::transform(u, u + length, v, y, operation);
    } else if (to_step == 1 && a_step == 1 && b_step == 0) {
      const B repeated = *v;
      for (int64_t i = 0; i < length; i++) y[i] = operation(u[i], repeated);
    } else if (to_step == 1 && a_step == 0 && b_step == 1) {
      const A repeated = *u;
      for (int64_t i = 0; i < length; i++) y[i] = operation(repeated, v[i]);
    } else if (to_step == 1 && a_step == 0 && b_step == 0) {
      std::fill_n(y, length, operation(*u, *v));
    } else {
      for (int64_t i = 0; i < length; i++) y[i * to_step] = operation(u[i * a_step], v[i * b_step]);
    }
  };

  shape.pop_back();
  const int64_t rows = element_count(shape), task_rows = std::max<int64_t>(kTaskElements / length, 1);
  parallel_for((rows + task_rows - 1) / task_rows, [&](int64_t task) {
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end;) {
      float* y = to.data + offset_of(row, shape, to.strides);
      const A* u = a.data + offset_of(row, shape, a.strides);
      const B* v = b.data + offset_of(row, shape, b.strides);
      const int64_t count = std::min(end - row, shape.back() - row % shape.back());
      for (int64_t i = 0; i < count; i++) {
        run_row(y + i * to.strides[last - 1], u + i * a.strides[last - 1], v + i * b.strides[last - 1]);
      }
      row += count;
    }
  });
}

void copy(const Shape& shape, const Strided<float>& to, const Strided<const float>& from);
void add(const Shape& shape, const Strided<float>& to, const Strided<const float>& a, const Strided<const float>& b);

}  // namespace sparq_ep
