#include "loose_attention.h"

#include <limits>

namespace sparq_ep {
namespace {

// A factor that is one number joins `scale`. Any other is applied to a copy.
View apply_factor(const Call& call, const LooseAttention::Transform& transform, const View& view, float& scale) {
  const View factor(call.input(transform.factor));
  if (element_count(factor.shape) == 1 && factor.shape.size() <= view.shape.size()) {
    scale = transform.divides ? scale / *factor.data : scale * *factor.data;
    return view;
  }
  return map(view, factor, "factor",
             [divides = transform.divides](float x, float y) { return divides ? x / y : x * y; });
}

View read_operand(const Call& call, const LooseAttention::Operand& operand, const char* name, float& scale) {
  View view(call.input(operand.port));
  for (const auto& transform : operand.transforms) {
    view = transform.factor ? apply_factor(call, transform, view, scale)
                            : transposed(std::move(view), transform.permutation);
  }
  check_shape(view.shape.size() >= 2, name, view.shape, "has too few axes for attention");
  return view;
}

Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape followed_by(Shape shape, int64_t rows, int64_t columns) {
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

// The last four axes of a view that is broadcast to `shape`, at one index of the `outer` axes before them.
View last_four_axes(const View& view, const Shape& shape, const Shape& outer, int64_t index) {
  const Shape strides = view.at_rank(shape.size()).strides;
  View part;
  part.data = view.data + offset_of(index, outer, strides);
  part.shape.assign(shape.end() - 4, shape.end());
  part.strides.assign(strides.end() - 4, strides.end());
  return part;
}

// Moves the view to memory of its own if the caller has bound the output over it.
void keep_apart(View& view, const Buffer& output) {
  const size_t bytes = element_count(view.shape) * sizeof(float);
  if (overlap(view.data, bytes, output.data, element_count(output.shape) * sizeof(float))) view = contiguous(view);
}

}  // namespace

void LooseAttention::connect(const Connector& connector) {
  for (Operand* operand : {&queries, &keys, &values}) {
    connector.input(operand->port);
    for (Transform& transform : operand->transforms) connector.input(transform.factor);
  }
  for (Transform& scale : scales) connector.input(scale.factor);
  for (Mask& mask : masks) connector.input(mask.port);
  connector.output(output);
}

void LooseAttention::run(const Call& call) const {
  float scale = 1;
  View q = read_operand(call, queries, "query", scale);
  View k = read_operand(call, keys, "key", scale);
  View v = read_operand(call, values, "value", scale);
  const int64_t head_size = q.shape.back();
  check_shape(k.shape.end()[-2] == head_size, "key", k.shape, "does not fit the query");
  for (const Transform& transform : scales) {
    // A factor for each query scales Q, and one for each key scales K.
    const Shape shape = with_rank(call.input(transform.factor).shape, 2);
    check_shape(shape.back() == 1 || shape.end()[-2] == 1, "scale", shape, "is not what the model declares");
    View& operand = shape.back() == 1 ? q : k;
    operand = apply_factor(call, transform, operand, scale);
  }
  View mask;
  for (const Mask& each : masks) {
    const Tensor tensor = call.input(each.port);
    mask = each.fill ? fill_mask(mask, ViewOf<bool>(tensor), each.when, *each.fill) : add_to_mask(mask, View(tensor));
  }
  const Timer timer(entry_, q.shape.end()[-2]);

  // Every axis but the channels may be broadcast.
  Shape logits = broadcast(leading_axes(q.shape), leading_axes(k.shape), "key");
  logits = broadcast(followed_by(logits, q.shape.end()[-2], k.shape.back()), mask.shape, "mask");
  check_shape(softmax_axis == -1 || softmax_axis + 1 == static_cast<int64_t>(logits.size()), "Softmax input", logits,
              "is not what the model declares");
  const int64_t query_count = logits.end()[-2], key_count = logits.back(), value_size = v.shape.back();
  check_shape(v.shape.end()[-2] == key_count, "value", v.shape, "does not fit the key");
  Shape leading = broadcast(leading_axes(logits), leading_axes(v.shape), "value");
  std::swap(k.shape.end()[-2], k.shape.back());
  std::swap(k.strides.end()[-2], k.strides.back());

  View result(nullptr, followed_by(leading, query_count, value_size));
  const Buffer stored(call, output,
                      output_permutation.empty() ? result.shape : transposed(result, output_permutation).shape);
  result.data = stored.data;
  for (size_t axis = 0; axis < output_permutation.size(); axis++) {
    result.strides[output_permutation[axis]] = stored.strides[axis];
  }
  for (View* input : {&q, &k, &v, &mask}) keep_apart(*input, stored);

  auto args = sparq::sized<sparq_attention_args>();
  // sparq takes a scale of 0 for its default.
  args.scale = scale == 0 ? std::numeric_limits<float>::min() : scale;
  args.masked_row_value = masked_row_value;
  leading = with_rank(leading, 2);
  const Shape outer = leading_axes(leading);
  for (int64_t index = 0; index < element_count(outer); index++) {
    const auto part = [&](const View& view, int64_t rows, int64_t columns) {
      return view ? last_four_axes(view, followed_by(leading, rows, columns), outer, index) : view;
    };
    const View y = part(result, query_count, value_size);
    attend(call, part(q, query_count, head_size), part(k, key_count, head_size), part(v, key_count, value_size),
           part(mask, query_count, key_count), {stored.writable + (y.data - stored.data), y.strides}, args);
  }
}

}  // namespace sparq_ep
