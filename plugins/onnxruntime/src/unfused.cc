#include "unfused.h"

#include <cmath>

namespace sparq_ep {

View matmul(const Call& call, const View& left, const View& right) {
  check_shape(!left.shape.empty(), "operand", left.shape, "has no axis to multiply");
  check_shape(!right.shape.empty(), "operand", right.shape, "has no axis to multiply");
  const View a = contiguous(left), b = contiguous(right);
  const Shape a_shape = with_rank(a.shape, 2), b_shape = b.shape.size() == 1 ? Shape{b.shape[0], 1} : b.shape;
  const int64_t rows = a_shape.end()[-2], depth = a_shape.back(), columns = b_shape.back();
  check_shape(b_shape.end()[-2] == depth, "operand", b.shape, "does not fit its MatMul");

  const Shape leading = broadcast(leading_axes(a_shape), leading_axes(b_shape), "operand");
  Shape shape = leading;
  if (a.shape.size() > 1) shape.push_back(rows);
  if (b.shape.size() > 1) shape.push_back(columns);
  const Buffer result(shape);
  if (element_count(shape) == 0) return result;

  const Shape a_strides = broadcast_strides(a_shape, leading.size() + 2);
  const Shape b_strides = broadcast_strides(b_shape, leading.size() + 2);
  for (int64_t index = 0; index < element_count(leading); index++) {
    const float* a_matrix = a.data + offset_of(index, leading, a_strides);
    const float* b_matrix = b.data + offset_of(index, leading, b_strides);
    sparq::check(sparq_gemm_f32(call.context.get(), 1, rows, columns, depth, 1, a_matrix, SPARQ_ROW_MAJOR,
                                std::max<int64_t>(depth, 1), 0, b_matrix, SPARQ_ROW_MAJOR, columns, 0, 0,
                                result.writable + index * rows * columns, SPARQ_ROW_MAJOR, columns, 0));
  }
  return result;
}

View softmax(const View& logits, int64_t axis, bool flattens) {
  const Shape& shape = logits.shape;
  const auto rank = static_cast<int64_t>(shape.size());
  if (axis < 0) axis += rank;
  check_shape(axis >= 0 && axis < rank, "Softmax input", shape, "lacks its axis");
  const Buffer result(shape);
  if (element_count(shape) == 0) return result;
  copy(shape, result.target(), logits.at_rank(rank));

  const int64_t span = element_count({shape.begin() + axis, shape.end()});
  const int64_t length = flattens ? span : shape[axis], step = span / length;
  for (int64_t row = 0; row < element_count(shape) / length; row++) {
    float* values = result.writable + row / step * span + row % step;
    float largest = -INFINITY;
    for (int64_t i = 0; i < span; i += step) largest = std::max(largest, values[i]);
    double sum = 0;
    for (int64_t i = 0; i < span; i += step) {
      values[i] = std::exp(values[i] - largest);
      sum += values[i];
    }
    for (int64_t i = 0; i < span; i += step) values[i] /= static_cast<float>(sum);
  }
  return result;
}

}  // namespace sparq_ep
