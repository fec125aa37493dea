// What every form of attention shares: strided views, the mask, the cache, and the call of sparq.
#pragma once

#include <optional>

#include "broadcast.h"
#include "kernel.h"
#include "report.h"

namespace sparq_ep {

// The most channels that sparq takes in one head.
constexpr int64_t kLargestHead = 576;

// A tensor that is read through strides. An axis of 1 has the stride 0.
template <typename T>
struct ViewOf {
  ViewOf() = default;
  ViewOf(const T* first, Shape sizes) : data(first), shape(std::move(sizes)) {
    strides = broadcast_strides(shape, shape.size());
  }
  explicit ViewOf(const Tensor& tensor) : ViewOf(static_cast<const T*>(tensor.data), tensor.shape) {
    storage = tensor.storage;
  }

  explicit operator bool() const { return data != nullptr || !shape.empty(); }

  Strided<const T> at_rank(size_t rank) const {
    Strided<const T> operand{data, strides};
    operand.strides.insert(operand.strides.begin(), rank - shape.size(), 0);
    return operand;
  }

  const T* data = nullptr;
  Shape shape, strides;
  // It is null unless the view owns its data.
  std::shared_ptr<void> storage;
};
using View = ViewOf<float>;

// A view without gaps that is still to be written.
struct Buffer : View {
  Buffer(float* first, Shape sizes) : View(first, std::move(sizes)), writable(first) {}
  // It gets memory of its own.
  explicit Buffer(Shape sizes);
  // It is the port's output, or gets memory of its own if nothing reads that.
  Buffer(const Call& call, const Port& port, Shape sizes);

  Strided<float> target() const { return {writable, strides}; }

  float* writable;
};

// The result of `operation` on each pair of elements. An error calls the second operand `name`.
template <typename T, typename Operation>
View map(const View& a, const ViewOf<T>& b, const char* name, Operation operation) {
  const Buffer result(broadcast(a.shape, b.shape, name));
  const size_t rank = result.shape.size();
  combine(result.shape, result.target(), a.at_rank(rank), b.at_rank(rank), operation);
  return result;
}

// A copy without gaps.
View contiguous(const View& view);
// Axis i of the result is axis `permutation[i]` of the view.
View transposed(View view, const Shape& permutation);
// `count` elements of an axis, from `first` on.
View sliced(View view, size_t axis, int64_t first, int64_t count);
// [batch, tokens, heads * size] as [batch, heads, tokens, size].
View split_heads(View view, int64_t heads, const char* name);
// Writes the past keys or values, which may be absent, and then the new ones. All are [batch, heads, tokens, size].
void concatenate(const View& past, const View& fresh, float* present);
// The shape of that.
Shape present_shape(const View& past, const View& fresh);
// All keys or values. They are written to the port too, if anything reads that.
View with_cache(const Call& call, const View& past, const View& fresh, const Port& present);

// These two extend an additive mask, which may be absent so far.
View add_to_mask(const View& mask, const View& addend);
// The mask becomes `value` wherever the condition is `when`.
View fill_mask(const View& mask, const ViewOf<bool>& condition, bool when, float value);

// Q, K and V are [batch, heads, tokens, size], and the mask broadcasts to [batch, heads, queries, keys]. The output
// has the axes of Q. `args` has the scale and whatever else is not a tensor.
void attend(const Call& call, const View& q, const View& k, const View& v, const View& mask,
            const Strided<float>& output, sparq_attention_args args);
// The same, into the port's output of [batch, queries, heads * size], which it returns.
Buffer attend_and_join_heads(const Call& call, const View& q, const View& k, const View& v, const View& mask,
                             const Port& output, const sparq_attention_args& args);

// The operands of a node, by their position.
struct NodePorts {
  explicit NodePorts(const Node& node);

  void connect(const Connector& connector);
  // These give nothing for an input that was left out.
  std::optional<Tensor> tensor(const Call& call, size_t index) const;
  View view(const Call& call, size_t index) const;
  Port output(size_t index) const { return index < outputs.size() ? outputs[index] : Port(); }

  std::vector<Port> inputs, outputs;
};

// Finds the attention that is this node, or the loose pattern that starts with it. There is no group if the node is
// something else. It throws the reason if the attention stays with the runtime.
std::optional<Group> match_attention(Node& node, Entry& entry);

// These make the kernel of a single node, or throw the reason to leave it.
std::unique_ptr<Kernel> make_onnx_attention(const Node& node, Entry& entry);
std::unique_ptr<Kernel> make_multi_head_attention(const Node& node, Entry& entry);
std::unique_ptr<Kernel> make_group_query_attention(const Node& node, Entry& entry);

}  // namespace sparq_ep
