#include "broadcast.h"

#include <functional>
#include <numeric>

namespace sparq_ep {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void check_shape(bool condition, const char* name, const Shape& shape, const char* problem) {
  if (condition) return;
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  throw std::invalid_argument(std::string("the ") + name + "'s shape [" + text + "] " + problem);
}

Shape with_rank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape broadcast(const Shape& shape, const Shape& other, const char* name) {
  Shape result = with_rank(shape, other.size());
  auto size = result.rbegin();
  for (auto other_size = other.rbegin(); other_size != other.rend(); ++other_size, ++size) {
    check_shape(*size == *other_size || *size == 1 || *other_size == 1, name, other, "cannot be broadcast");
    if (*size == 1) *size = *other_size;
  }
  return result;
}

Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides(rank, 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); back++) {
    const int64_t size = shape[shape.size() - back];
    if (size != 1) strides[rank - back] = stride;
    stride *= size;
  }
  return strides;
}

int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

void merge_axes(Shape& shape, std::initializer_list<Shape*> strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); axis++) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const auto is_even = [&](const Shape* each) { return (*each)[kept - 1] == (*each)[axis] * size; };
    if (kept > 0 && std::all_of(strides.begin(), strides.end(), is_even)) shape[kept - 1] *= size;
    else shape[kept++] = size;
    for (Shape* each : strides) (*each)[kept - 1] = (*each)[axis];
  }
  const auto finish = [kept](Shape& values) {
    values.resize(kept);
    values = with_rank(std::move(values), 2);
  };
  finish(shape);
  for (Shape* each : strides) finish(*each);
}

void copy(const Shape& shape, const Strided<float>& to, const Strided<const float>& from) {
  combine(shape, to, from, from, Copy());
}

void add(const Shape& shape, const Strided<float>& to, const Strided<const float>& a, const Strided<const float>& b) {
  combine(shape, to, a, b, std::plus<float>());
}

}  // namespace sparq_ep
