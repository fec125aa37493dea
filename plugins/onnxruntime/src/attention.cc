#include "attention.h"

#include <cmath>
#include <functional>

namespace sparq_ep {
namespace {

void set_strides(int64_t (&to)[4], const Shape& strides) { std::copy(strides.begin(), strides.end(), to); }

// The whole matrix of logits, with its scale and soft cap.
View all_logits(const Call& call, const View& q, const View& k, const sparq_attention_args& args) {
  const int64_t depth = q.shape[3], queries = q.shape[2], keys = k.shape[2];
  const float scale = args.scale == 0 ? 1 / std::sqrt(static_cast<float>(depth)) : args.scale;
  const View a = contiguous(q), b = contiguous(k);
  const Buffer logits({q.shape[0], q.shape[1], queries, keys});
  // The queries of the heads that share a key head follow each other.
  const int64_t rows = q.shape[1] / k.shape[1] * queries;
  sparq::check(sparq_gemm_f32(call.context.get(), k.shape[0] * k.shape[1], rows, keys, depth, scale, a.data,
                              SPARQ_ROW_MAJOR, depth, rows * depth, b.data, SPARQ_COL_MAJOR, depth, keys * depth, 0,
                              logits.writable, SPARQ_ROW_MAJOR, keys, rows * keys));
  if (args.soft_cap == 0) return logits;
  return map(logits, logits, "logits", [cap = args.soft_cap](float x, float) { return cap * std::tanh(x / cap); });
}

}  // namespace

Buffer::Buffer(Shape sizes) : Buffer(nullptr, std::move(sizes)) {
  const auto memory = scratch<float>(element_count(shape));
  data = writable = memory.get();
  storage = memory;
}

Buffer::Buffer(const Call& call, const Port& port, Shape sizes)
    : Buffer(port ? Buffer(call.output(port, sizes), sizes) : Buffer(sizes)) {}

View contiguous(const View& view) {
  const Buffer result(view.shape);
  copy(view.shape, result.target(), view.at_rank(view.shape.size()));
  return result;
}

View transposed(View view, const Shape& permutation) {
  check_shape(view.shape.size() == permutation.size(), "operand", view.shape, "does not fit its Transpose");
  const Shape shape = view.shape, strides = view.strides;
  for (size_t axis = 0; axis < shape.size(); axis++) {
    view.shape[axis] = shape[permutation[axis]];
    view.strides[axis] = strides[permutation[axis]];
  }
  return view;
}

View sliced(View view, size_t axis, int64_t first, int64_t count) {
  view.data += first * view.strides[axis];
  view.shape[axis] = count;
  if (count == 1) view.strides[axis] = 0;
  return view;
}

View split_heads(View view, int64_t heads, const char* name) {
  check_shape(view.shape.size() == 3 && heads > 0 && view.shape[2] % heads == 0, name, view.shape,
              "does not fit the number of heads");
  const int64_t size = view.shape[2] / heads;
  view.shape = {view.shape[0], heads, view.shape[1], size};
  view.strides = {view.strides[0], heads == 1 ? 0 : size, view.strides[1], size == 1 ? 0 : 1};
  return view;
}

Shape present_shape(const View& past, const View& fresh) {
  Shape shape = fresh.shape;
  if (!past) return shape;
  if (past.shape.size() == 4) shape[2] = past.shape[2];
  check_shape(past.shape == shape, "cache", past.shape, "does not fit the keys and values");
  shape[2] += fresh.shape[2];
  return shape;
}

void concatenate(const View& past, const View& fresh, float* present) {
  const Shape shape = present_shape(past, fresh), strides = broadcast_strides(shape, 4);
  if (past) copy(past.shape, {present, strides}, past.at_rank(4));
  copy(fresh.shape, {present + (shape[2] - fresh.shape[2]) * shape[3], strides}, fresh.at_rank(4));
}

View with_cache(const Call& call, const View& past, const View& fresh, const Port& present) {
  if (!past && !present) return fresh;
  const Buffer all(call, present, present_shape(past, fresh));
  concatenate(past, fresh, all.writable);
  return all;
}

View add_to_mask(const View& mask, const View& addend) {
  if (!mask || !addend) return mask ? mask : addend;
  return map(mask, addend, "mask", std::plus<float>());
}

View fill_mask(const View& mask, const ViewOf<bool>& condition, bool when, float value) {
  static const float zero = 0;
  return map(mask ? mask : View(&zero, {}), condition, "mask",
             [=](float kept, bool holds) { return holds == when ? value : kept; });
}

void attend(const Call& call, const View& q, const View& k, const View& v, const View& mask,
            const Strided<float>& output, sparq_attention_args args) {
  const bool fits =
      k.shape[0] == q.shape[0] && k.shape[3] == q.shape[3] && k.shape[1] > 0 && q.shape[1] % k.shape[1] == 0;
  check_shape(fits || element_count(q.shape) == 0, "key", k.shape, "does not fit the query");
  check_shape(std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin()), "value", v.shape,
              "does not fit the key");
  const Shape logits{q.shape[0], q.shape[1], q.shape[2], k.shape[2]};
  check_shape(broadcast(logits, mask.shape, "mask") == logits, "mask", mask.shape, "does not fit the logits");
  if (q.shape[0] * q.shape[1] * q.shape[2] == 0) return;

  args.batch = q.shape[0];
  args.heads = q.shape[1];
  args.key_heads = k.strides[1] == 0 && v.strides[1] == 0 ? 1 : k.shape[1];
  args.query_count = q.shape[2];
  args.key_count = k.shape[2];
  args.head_size = std::min(q.shape[3], kLargestHead);
  args.queries = q.data;
  args.keys = k.data;
  set_strides(args.query_strides, q.strides);
  set_strides(args.key_strides, k.strides);
  set_strides(args.value_strides, v.strides);
  set_strides(args.output_strides, output.strides);
  // A product over no keys is zero.
  if (args.key_count == 0) args.masked_row_value = 0;

  // A head's size is known only now, so one that is too large cannot be left to the runtime. Its logits become part
  // of the mask, and sparq multiplies one channel of zeros in their place.
  View addend = mask;
  if (q.shape[3] > kLargestHead && args.key_count > 0) {
    static const float zero = 0;
    addend = add_to_mask(all_logits(call, q, k, args), mask);
    args.head_size = 1;
    args.queries = &zero;
    set_strides(args.query_strides, Shape(4));
    args.keys = &zero;
    set_strides(args.key_strides, Shape(4));
  }
  if (addend) {
    args.mask = addend.data;
    set_strides(args.mask_strides, addend.at_rank(4).strides);
  }
  for (int64_t first = 0; first < v.shape[3]; first += kLargestHead) {
    args.value_head_size = std::min(v.shape[3] - first, kLargestHead);
    args.values = v.data + first * v.strides[3];
    args.output = output.data + first * output.strides[3];
    sparq::attention(args, call.context);
  }
}

Buffer attend_and_join_heads(const Call& call, const View& q, const View& k, const View& v, const View& mask,
                             const Port& port, const sparq_attention_args& args) {
  const Buffer output(call, port, {q.shape[0], q.shape[2], q.shape[1] * v.shape[3]});
  attend(call, q, k, v, mask, {output.writable, split_heads(output, q.shape[1], "output").strides}, args);
  return output;
}

NodePorts::NodePorts(const Node& node)
    : inputs(node.inputs.begin(), node.inputs.end()), outputs(node.outputs.begin(), node.outputs.end()) {}

void NodePorts::connect(const Connector& connector) {
  for (Port& port : inputs) connector.input(port);
  for (Port& port : outputs) connector.output(port);
}

std::optional<Tensor> NodePorts::tensor(const Call& call, size_t index) const {
  if (index >= inputs.size() || !inputs[index]) return std::nullopt;
  return call.input(inputs[index]);
}

View NodePorts::view(const Call& call, size_t index) const {
  const auto found = tensor(call, index);
  return found ? View(*found) : View();
}

}  // namespace sparq_ep
