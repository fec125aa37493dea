#include "loose_attention.h"

#include <cmath>
#include <limits>

#include "unfused.h"

namespace sparq_ep {
namespace {

// If there is a `scale`, a factor that is one number joins it. Any other factor is applied to a copy.
View apply_factor(const Call& call, const LooseAttention::Transform& transform, const View& view, float* scale) {
  const View factor(call.input(transform.factor));
  if (scale && element_count(factor.shape) == 1 && factor.shape.size() <= view.shape.size()) {
    *scale = transform.divides ? *scale / *factor.data : *scale * *factor.data;
    return view;
  }
  return map(view, factor, "factor",
             [divides = transform.divides](float x, float y) { return divides ? x / y : x * y; });
}

View read_operand(const Call& call, const LooseAttention::Operand& operand, float* scale) {
  View view(call.input(operand.port));
  for (const auto& transform : operand.transforms) {
    view = transform.factor ? apply_factor(call, transform, view, scale)
                            : transposed(std::move(view), transform.permutation);
  }
  return view;
}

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

bool has_nan(const Buffer& buffer) {
  // A loop that cannot end early is vectorized.
  int found = 0;
  for (int64_t index = element_count(buffer.shape); index-- > 0;) found |= std::isnan(buffer.data[index]);
  return found;
}

}  // namespace

void LooseAttention::connect(const Connector& connector) {
  const auto connect_input = [&](Port& port) {
    connector.input(port);
    if (port) inputs_.push_back(port);
  };
  for (Operand* operand : {&queries, &keys, &values}) {
    connect_input(operand->port);
    for (Transform& transform : operand->transforms) connect_input(transform.factor);
  }
  for (Transform& scale : scales) connect_input(scale.factor);
  for (Mask& mask : masks) connect_input(mask.port);
  connector.output(output);
}

void LooseAttention::run(const Call& call) const {
  if (!run_fused(call)) run_unfused(call);
}

View LooseAttention::apply_masks(const Call& call, View logits) const {
  for (const Mask& mask : masks) {
    const Tensor tensor = call.input(mask.port);
    logits =
        mask.fill ? fill_mask(logits, ViewOf<bool>(tensor), mask.when, *mask.fill) : add_to_mask(logits, View(tensor));
  }
  return logits;
}

bool LooseAttention::overlaps_input(const Call& call, const Buffer& buffer) const {
  return std::any_of(inputs_.begin(), inputs_.end(), [&](const Port& port) {
    const Tensor input = call.input(port);
    return overlap(input.data, input.count * element_bytes(input.type), buffer.data,
                   element_count(buffer.shape) * sizeof(float));
  });
}

bool LooseAttention::run_fused(const Call& call) const {
  float scale = 1;
  View q = read_operand(call, queries, &scale);
  View k = read_operand(call, keys, &scale);
  const View v = read_operand(call, values, &scale);
  if (std::min({q.shape.size(), k.shape.size(), v.shape.size()}) < 2) return false;
  const int64_t head_size = q.shape.back();
  check_shape(k.shape.end()[-2] == head_size, "key", k.shape, "does not fit the query");
  for (const Transform& transform : scales) {
    // A factor for each query scales Q, and one for each key scales K.
    const Shape shape = with_rank(call.input(transform.factor).shape, 2);
    if (shape.back() != 1 && shape.end()[-2] != 1) return false;
    View& operand = shape.back() == 1 ? q : k;
    operand = apply_factor(call, transform, operand, &scale);
  }
  if (head_size == 0 || !std::isfinite(scale)) return false;
  const View mask = apply_masks(call, View());

  // Every axis but the channels may be broadcast.
  Shape logits = broadcast(leading_axes(q.shape), leading_axes(k.shape), "key");
  logits = broadcast(followed_by(logits, q.shape.end()[-2], k.shape.back()), mask.shape, "mask");
  if (softmax_axis != -1 && softmax_axis + 1 != static_cast<int64_t>(logits.size())) return false;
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
  if (overlaps_input(call, stored)) return false;

  const Timer timer(entry_, query_count);
  auto args = sparq::sized<sparq_attention_args>();
  // sparq takes a scale of 0 for its default.
  args.scale = scale == 0 ? std::numeric_limits<float>::min() : scale;
  args.masked_row_value = zeroes_nan ? 0 : NAN;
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

  // A Where replaces a NaN, but a finite mask that is added to it does not.
  const auto has_finite_fill = [](const Mask& each) { return each.fill && std::isfinite(*each.fill); };
  const bool may_replace_nan = zeroes_nan || std::any_of(masks.begin(), masks.end(), has_finite_fill);
  return !(may_replace_nan && has_nan(stored));
}

void LooseAttention::run_unfused(const Call& call) const {
  const View q = read_operand(call, queries, nullptr);
  const Timer timer(entry_, with_rank(q.shape, 2).end()[-2]);
  View logits = matmul(call, q, read_operand(call, keys, nullptr));
  for (const Transform& transform : scales) logits = apply_factor(call, transform, logits, nullptr);
  View weights = softmax(apply_masks(call, logits), softmax_axis, softmax_flattens);
  if (zeroes_nan) weights = map(weights, weights, "weights", [](float p, float) { return std::isnan(p) ? 0 : p; });
  View result = matmul(call, weights, read_operand(call, values, nullptr));
  if (!output_permutation.empty()) result = transposed(result, output_permutation);
  const Buffer stored(call, output, result.shape);
  copy(result.shape, stored.target(), result.at_rank(result.shape.size()));
}

}  // namespace sparq_ep
